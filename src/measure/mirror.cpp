#include "measure/mirror.h"

namespace tilewise::measure {

Tensor Mirror::copy(const Tensor& tensor, Access access) {
    Copy& copy = copies_.emplace_back(Copy{tensor, tensor});
    const int64_t alignment = info(tensor.format).alignment();
    if (std::ranges::any_of(tensor.stride, [&](int64_t stride) { return stride % alignment != 0; })) {
        for (int64_t& stride : copy.image.stride) stride *= alignment;
    }
    const int64_t start = copy.image.data - lowest_byte(copy.image);
    copy.bytes.assign(spanned_bytes(copy.image) + 1, std::byte{0xff});
    copy.image.data = &copy.bytes[start];
    copy_tensor(tensor, copy.image);
    copy.buffer = backend_.allocate(std::ssize(copy.bytes));
    copy.buffer->write(0, copy.bytes)->wait();

    Tensor resident = copy.image;
    resident.data = copy.buffer->data() + start;
    resident.buffer = copy.buffer.get();
    if (access == Access::read) copy.bytes = std::vector<std::byte>();
    return resident;
}

void Mirror::fetch() {
    for (Copy& copy : copies_) {
        if (copy.bytes.empty()) continue;
        copy.buffer->read(0, copy.bytes)->wait();
        copy_tensor(copy.image, copy.original);
    }
}

}  // namespace tilewise::measure
