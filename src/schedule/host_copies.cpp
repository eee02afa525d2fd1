#include "schedule/host_copies.h"

#include <cstring>

namespace tilewise {

HostCopies::HostCopies(OpRef op) : op_(copy_of(op)) {
    const auto offset_of = [](const Tensor& tensor) { return lowest_byte(tensor) - tensor.buffer->data(); };
    std::vector<Copy> ranges;
    for_each_tensor(op, [&](std::string_view, const Tensor& tensor, Access access) {
        if (tensor.buffer != nullptr && !tensor.empty())
            ranges.push_back({tensor.buffer, offset_of(tensor), offset_of(tensor) + spanned_bytes(tensor),
                              access == Access::write});
    });
    std::ranges::sort(ranges, {}, [](const Copy& range) {
        return std::pair(std::bit_cast<uintptr_t>(range.buffer), range.first);
    });
    for (const Copy& range : ranges) {
        if (copies_.empty() || copies_.back().buffer != range.buffer || copies_.back().end <= range.first)
            copies_.push_back(range);
        copies_.back().end = std::max(copies_.back().end, range.end);
        copies_.back().is_written = copies_.back().is_written || range.is_written;
    }
    for (Copy& copy : copies_) {
        copy.bytes.resize(copy.end - copy.first);
        copy.buffer->read(copy.first, copy.bytes)->wait();
        if (copy.is_written) copy.original = copy.bytes;
    }
    for_each_tensor(op_, [&](std::string_view, Tensor& tensor, Access access) {
        for (Copy& copy : copies_) {
            if (tensor.buffer != copy.buffer || offset_of(tensor) < copy.first ||
                offset_of(tensor) >= copy.end)
                continue;
            tensor.data = copy.bytes.data() + (tensor.data - copy.buffer->data() - copy.first);
            if (access == Access::write && !tensor.empty()) copy.outputs.push_back(tensor);
            break;
        }
        tensor.buffer = nullptr;
    });
}

std::vector<std::pair<int64_t, int64_t>> HostCopies::changed_ranges(const Copy& copy) {
    std::vector<std::pair<int64_t, int64_t>> ranges;
    for (const Tensor& out : copy.outputs) {
        const int64_t bytes = out.has_packed_rows() ? out.row_bytes() : info(out.format).block_bytes;
        const auto [outer, middle, inner, size] = out.shape;
        for (int64_t row = 0; row < outer * middle * inner; ++row) {
            int64_t first =
                out.row(row / inner / middle, row / inner % middle, row % inner) - copy.bytes.data();
            for (int64_t done = 0; done < out.row_bytes(); done += bytes, first += out.stride[3]) {
                if (std::memcmp(&copy.bytes[first], &copy.original[first], bytes) != 0)
                    ranges.emplace_back(first, first + bytes);
            }
        }
    }
    std::ranges::sort(ranges);
    return ranges;
}

int64_t HostCopies::write_back() {
    int64_t bytes = 0;
    for (const Copy& copy : copies_) {
        bytes += std::ssize(copy.bytes);
        const auto ranges = changed_ranges(copy);
        for (size_t next = 0; next < ranges.size();) {
            auto [first, end] = ranges[next];
            while (next < ranges.size() && ranges[next].first <= end)
                end = std::max(end, ranges[next++].second);
            // A tensor names its buffer as const, as an output names its data.
            auto* buffer = const_cast<DeviceBuffer*>(copy.buffer);
            buffer->write(copy.first + first, std::span(copy.bytes).subspan(first, end - first))->wait();
            bytes += end - first;
        }
    }
    return bytes;
}

}  // namespace tilewise
