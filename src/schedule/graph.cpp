#include "schedule/graph.h"

#include "core/error.h"

namespace tilewise {
namespace {

constexpr uintptr_t kStandInAddress = 4096;

void remember(std::vector<Tensor>& known, const Tensor& tensor) {
    const auto same = [&](const Tensor& other) { return same_view(other, tensor); };
    if (tensor.buffer == nullptr && std::ranges::none_of(known, same)) known.push_back(tensor);
}

bool overlaps_any(const std::vector<Tensor>& known, const Tensor& tensor) {
    return std::ranges::any_of(known, [&](const Tensor& other) { return may_overlap(other, tensor); });
}

}  // namespace

std::byte* Temporary::data() const { return std::bit_cast<std::byte*>(kStandInAddress); }

std::unique_ptr<Event> Temporary::write(int64_t /*offset*/, std::span<const std::byte> /*source*/) {
    reject("buffer: only its graph's ops can write a temporary");
}

std::unique_ptr<Event> Temporary::read(int64_t /*offset*/, std::span<std::byte> /*target*/) const {
    reject("buffer: only its graph's ops can read a temporary");
}

Tensor Graph::add_temporary(Tensor tensor) {
    require_at_most("tensor", spanned_bytes(tensor), "bytes", kLargestBuffer);
    if (std::ssize(temporaries_) == kMaxGraphOps)
        reject("graph: it has reached the limit of ", kMaxGraphOps, " temporaries");
    Temporary& temporary =
        *temporaries_.emplace_back(std::make_shared<Temporary>(this, spanned_bytes(tensor)));
    temporary.index = temporaries_.size() - 1;
    tensor.data = temporary.data();
    tensor.buffer = &temporary;
    return tensor;
}

void Graph::check_temporaries(const Operation& op) const {
    for_each_tensor(op, [&](std::string_view name, const Tensor& tensor, Access access) {
        const Temporary* temporary = temporary_of(tensor);
        if (temporary == nullptr) return;
        if (temporary->owner != this) reject(name, ": it is a temporary of another graph");
        if (access == Access::read && temporary->end_op == 0 && !tensor.empty())
            reject(name, ": no earlier op writes this temporary");
    });
}

// Indices are checked once, before the first op runs.
void Graph::check_indices_stay_put(const Operation& op) const {
    for (const Named& index : indices_of(ref_to(op))) {
        if (overlaps_any(outputs_, *index.tensor))
            reject(index.name, ": an earlier op of the graph writes to its memory");
    }
    for_each_tensor(op, [&](std::string_view name, const Tensor& tensor, Access access) {
        if (access == Access::write && overlaps_any(indices_, tensor))
            reject(name, ": its memory overlaps an earlier op's indices");
    });
}

void Graph::add(Operation op) {
    if (std::ssize(ops_) == kMaxGraphOps) reject("graph: it has reached the limit of ", kMaxGraphOps, " ops");
    check_temporaries(op);
    check_indices_stay_put(op);
    for (const Named& index : indices_of(ref_to(op))) remember(indices_, *index.tensor);
    for_each_tensor(op, [&](std::string_view, const Tensor& tensor, Access access) {
        if (access == Access::write) remember(outputs_, tensor);
    });
    ops_.push_back(std::move(op));
    for_each_tensor(ops_.back(), [&](std::string_view, const Tensor& tensor, Access) {
        if (temporary_of(tensor) == nullptr) return;
        Temporary& temporary = *temporaries_[temporary_of(tensor)->index];
        if (temporary.end_op == 0) temporary.first_op = std::ssize(ops_) - 1;
        temporary.end_op = std::ssize(ops_);
    });
}

}  // namespace tilewise
