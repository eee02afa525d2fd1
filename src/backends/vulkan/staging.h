// Memory that exists twice, on the host and on the device, and the copies that are due between the two.
#pragma once

#include "backends/gpu_backend.h"
#include "backends/vulkan/commands.h"
#include "core/tensor.h"

namespace tilewise::vulkan {

class Staging {
public:
    struct Place {
        std::byte* host = nullptr;
        Address address = 0;
        size_t chunk = 0;
    };

    explicit Staging(Gpu& gpu) : gpu_(gpu) {}

    // Valid until `clear`. The memory is kept, so the same requests allocate nothing the next time. Much more
    // than the requests have needed for a while is given back.
    Place take(int64_t bytes);
    int64_t taken() const { return taken_; }
    int64_t held() const;

    // The host tensors that are here already, so that ops which share one upload it once.
    std::vector<std::pair<Tensor, Place>>& inputs() { return inputs_; }

    // A place's bytes must be named in rising order.
    void upload(const Place& place, int64_t offset, int64_t bytes);
    void download(const Place& place, int64_t bytes);

    // Between a place on the host and another buffer of the device.
    void upload_to(const Buffer& target, int64_t offset, const Place& place, int64_t bytes);
    void download_from(const Buffer& source, int64_t offset, const Place& place, int64_t bytes);

    int64_t bytes_to_upload() const { return bytes_to_upload_; }
    bool has_downloads() const { return !downloads_.empty(); }

    // Each adds the copies that are due to the open command buffer, and returns their bytes.
    int64_t record_uploads(const Commands& commands);
    int64_t record_downloads(const Commands& commands);

    // No work may still use the memory.
    void clear();

private:
    struct Chunk {
        std::unique_ptr<Buffer> host, device;
        std::vector<VkBufferCopy> uploads;
    };
    struct Copy {
        const Buffer* from;
        const Buffer* to;
        VkBufferCopy bytes;
    };

    static int64_t record(std::vector<Copy>& copies, const Commands& commands);
    int64_t offset_of(const Place& place) const { return place.host - chunks_[place.chunk].host->mapped(); }

    Gpu& gpu_;
    std::vector<Chunk> chunks_;
    std::vector<Copy> other_uploads_, downloads_;
    std::vector<std::pair<Tensor, Place>> inputs_;
    Surplus surplus_;
    bool must_shrink_ = false;
    size_t chunks_in_use_ = 0;
    int64_t used_of_last_ = 0;
    int64_t taken_ = 0;
    int64_t bytes_to_upload_ = 0;
};

}  // namespace tilewise::vulkan
