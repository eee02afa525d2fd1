#include "weight_buffers.h"

#include <utility>

#include "abi.h"
#include "host.h"
#include "tables.h"

namespace tilewise::ggml {
namespace {

constinit BufferType the_type{
    .name = [](BufferType*) { return kPluginName; },
    .allocate =
        [](BufferType*, size_t bytes) {
            return weights_api().backend_buft_alloc_buffer(host().cpu_buffer_type(), bytes);
        },
    .alignment =
        [](BufferType*) { return weights_api().backend_buft_get_alignment(host().cpu_buffer_type()); },
    .sizes = {},
    .is_host_memory = [](BufferType*) { return true; },
    .device = nullptr,
    .context = nullptr,
};

}  // namespace

BufferType* weight_buffer_type(Device* device) {
    if (the_type.device == nullptr) the_type.device = device;
    return &the_type;
}

Buffer* map_weights(Device* /*device*/, void* data, size_t bytes, size_t /*largest_tensor*/) {
    return weights_api().backend_cpu_buffer_from_ptr(data, bytes);
}

// Only the empty buffer that ggml makes for such a question has this type.
bool is_being_loaded(const Node& product) {
    Buffer* buffer = product.sources[0]->buffer;
    return buffer != nullptr && weights_api().backend_buffer_get_type(buffer) == &the_type;
}

BufferType* repacker_of(const Node& product) {
    const WeightsApi& api = weights_api();
    Device* cpu = api.backend_dev_by_type(DeviceType::cpu);
    void* list = api.backend_reg_get_proc_address(api.backend_dev_backend_reg(cpu),
                                                  "ggml_backend_dev_get_extra_bufts");
    BufferType** type = list != nullptr ? reinterpret_cast<BufferType** (*)(Device*)>(list)(cpu) : nullptr;
    Node& weights = *product.sources[0];
    for (; type != nullptr && *type != nullptr; ++type) {
        // As the host itself asks.
        Buffer* own = std::exchange(weights.buffer, api.backend_buft_alloc_buffer(*type, 0));
        const bool repacks = api.backend_dev_supports_op(cpu, &product);
        api.backend_buffer_free(std::exchange(weights.buffer, own));
        if (repacks) return *type;
    }
    return nullptr;
}

}  // namespace tilewise::ggml
