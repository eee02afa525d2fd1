#include "schedule/schedule.h"

namespace tilewise {
namespace {

// place(temporary) gives its first byte and its buffer.
template <class Place>
Operation with_memory(Operation op, Place place) {
    for_each_tensor(op, [&](std::string_view, Tensor& tensor, Access) {
        const Temporary* temporary = temporary_of(tensor);
        if (temporary == nullptr) return;
        const auto [start, buffer] = place(*temporary);
        tensor.data = start + (tensor.data - temporary->data());
        tensor.buffer = buffer;
    });
    return op;
}

}  // namespace

Schedule::Schedule(const Graph& graph, const Placer& placer, int64_t batch_hint, DeviceMemory& memory)
    : graph_(graph), device_memory_(memory), bound_ops_(graph.ops().size()), tasks_(graph.ops().size()) {
    place_ops(placer, batch_hint);
    for (const auto& temporary : graph.temporaries())
        host_blocks_.push_back({temporary->size(), temporary->first_op, temporary->end_op});
    host_start_ = host_memory_.reserve(lay_out(host_blocks_) + 1);
    for (Stretch& stretch : stretches_) {
        if (stretch.placement->device != Device::cpu) lay_out_visitors(stretch);
    }
}

void Schedule::place_ops(const Placer& placer, int64_t batch_hint) {
    std::vector<Device> writers(graph_.temporaries().size(), Device::cpu);
    // A GPU's run delivers these only at its end, so an op that reads one starts a new run.
    std::vector<const Tensor*> undelivered;
    decisions_.reserve(graph_.ops().size());
    for (const Operation& op : graph_.ops()) {
        std::optional<Device> input_gpu = gpu_holding(ref_to(op));
        bool waits_for_delivery = false;
        for_each_tensor(op, [&](std::string_view, const Tensor& tensor, Access access) {
            if (access == Access::write) return;
            const Temporary* temporary = temporary_of(tensor);
            if (temporary != nullptr && writers[temporary->index] != Device::cpu)
                input_gpu = writers[temporary->index];
            for (const Tensor* output : undelivered)
                waits_for_delivery = waits_for_delivery || may_overlap(*output, tensor);
        });
        const Decision& decision = decisions_.emplace_back(placer.place(ref_to(op), batch_hint, input_gpu));
        is_provisional_ = is_provisional_ || decision.is_provisional;

        const int64_t index = std::ssize(decisions_) - 1;
        if (stretches_.empty() || stretches_.back().placement != decision.placement || waits_for_delivery) {
            stretches_.push_back({decision.placement, index});
            undelivered.clear();
        }
        stretches_.back().end_op = index + 1;
        for_each_tensor(op, [&](std::string_view, const Tensor& tensor, Access access) {
            if (access == Access::read) return;
            if (const Temporary* temporary = temporary_of(tensor))
                writers[temporary->index] = decision.device();
            if (tensor.buffer == nullptr && decision.device() != Device::cpu) undelivered.push_back(&tensor);
        });
    }
}

void Schedule::lay_out_visitors(Stretch& stretch) {
    for (int64_t op = stretch.first_op; op < stretch.end_op; ++op) {
        for_each_tensor(graph_.ops()[op], [&](std::string_view, const Tensor& tensor, Access access) {
            if (const Temporary* temporary = temporary_of(tensor))
                stretch.visitors.push_back({temporary->index, access == Access::write});
        });
    }
    using Visitor = Stretch::Visitor;
    std::ranges::sort(stretch.visitors, {}, [](const Visitor& visitor) {
        return std::pair(visitor.temporary, !visitor.is_written);
    });
    stretch.visitors.erase(std::ranges::unique(stretch.visitors, {}, &Visitor::temporary).begin(),
                           stretch.visitors.end());

    // One that was born earlier is uploaded at the start, and one that lives on may be downloaded at the end.
    for (const Visitor& visitor : stretch.visitors) stretch.blocks.push_back(host_blocks_[visitor.temporary]);
    int64_t& bytes = device_bytes_[static_cast<size_t>(stretch.placement->device)];
    bytes = std::max(bytes, lay_out(stretch.blocks));
}

Operation Schedule::on_host(int64_t op) const {
    return with_memory(graph_.ops()[op], [&](const Temporary& temporary) {
        return std::pair<std::byte*, const DeviceBuffer*>(host_start_ + host_blocks_[temporary.index].offset,
                                                          nullptr);
    });
}

void Schedule::bind(Stretch& stretch) {
    const auto device = static_cast<size_t>(stretch.placement->device);
    auto& kept = device_memory_[device];
    if (!stretch.visitors.empty() && (kept.empty() || kept.back()->size() < device_bytes_[device]))
        kept.push_back(stretch.placement->backend->allocate(device_bytes_[device]));
    DeviceBuffer* memory = kept.empty() ? nullptr : kept.back().get();
    stretch.uploads.clear();
    stretch.downloads.clear();
    for (size_t index = 0; index < stretch.visitors.size(); ++index) {
        const Block& home = host_blocks_[stretch.visitors[index].temporary];
        const Transfer transfer{memory,
                                stretch.blocks[index].offset,
                                {host_start_ + home.offset, static_cast<size_t>(home.bytes)}};
        if (home.first_op < stretch.first_op) stretch.uploads.push_back(transfer);
        if (home.end_op > stretch.end_op && stretch.visitors[index].is_written)
            stretch.downloads.push_back(transfer);
    }
    const auto on_device = [&](const Temporary& temporary) {
        const auto visitor =
            std::ranges::lower_bound(stretch.visitors, temporary.index, {}, &Stretch::Visitor::temporary);
        return std::pair(memory->data() + stretch.blocks[visitor - stretch.visitors.begin()].offset, memory);
    };
    for (int64_t op = stretch.first_op; op < stretch.end_op; ++op) {
        bound_ops_[op] = std::make_unique<Operation>(stretch.placement->device == Device::cpu
                                                         ? on_host(op)
                                                         : with_memory(graph_.ops()[op], on_device));
        tasks_[op] = {ref_to(*bound_ops_[op]), decisions_[op].techniques};
    }
    stretch.is_bound = true;
}

Run Schedule::run_of(Stretch& stretch) {
    if (!stretch.is_bound) bind(stretch);
    return {.tasks = std::span(tasks_).subspan(stretch.first_op, stretch.end_op - stretch.first_op),
            .uploads = stretch.uploads,
            .downloads = stretch.downloads};
}

}  // namespace tilewise
