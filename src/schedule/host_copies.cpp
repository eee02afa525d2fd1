#include "schedule/host_copies.h"

namespace tilewise {

HostCopies::HostCopies(OpRef op) : op_(copy_of(op)) {
    const auto offset_of = [](const Tensor& tensor) { return lowest_byte(tensor) - tensor.buffer->data(); };
    std::vector<Copy> spans;
    for_each_tensor(op, [&](std::string_view, const Tensor& tensor, Access access) {
        if (tensor.buffer != nullptr && !tensor.empty())
            spans.push_back({tensor.buffer, offset_of(tensor), offset_of(tensor) + spanned_bytes(tensor),
                             access == Access::write});
    });
    std::ranges::sort(spans, {}, [](const Copy& span) {
        return std::pair(std::bit_cast<uintptr_t>(span.buffer), span.first);
    });
    for (const Copy& span : spans) {
        if (copies_.empty() || copies_.back().buffer != span.buffer || copies_.back().end <= span.first)
            copies_.push_back(span);
        copies_.back().end = std::max(copies_.back().end, span.end);
        copies_.back().is_written = copies_.back().is_written || span.is_written;
    }
    for (Copy& copy : copies_) {
        copy.bytes.resize(copy.end - copy.first);
        copy.buffer->read(copy.first, copy.bytes)->wait();
    }
    for_each_tensor(op_, [&](std::string_view, Tensor& tensor, Access) {
        for (Copy& copy : copies_) {
            if (tensor.buffer != copy.buffer || offset_of(tensor) < copy.first ||
                offset_of(tensor) >= copy.end)
                continue;
            tensor.data = copy.bytes.data() + (tensor.data - copy.buffer->data() - copy.first);
            break;
        }
        tensor.buffer = nullptr;
    });
}

int64_t HostCopies::write_back() {
    int64_t bytes = 0;
    for (const Copy& copy : copies_) {
        // A tensor names its buffer as const, as an output names its data.
        if (copy.is_written) const_cast<DeviceBuffer*>(copy.buffer)->write(copy.first, copy.bytes)->wait();
        bytes += std::ssize(copy.bytes) * (copy.is_written ? 2 : 1);
    }
    return bytes;
}

}  // namespace tilewise
