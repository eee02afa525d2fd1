#include "api/descriptions.h"

#include "core/error.h"

namespace tilewise {
namespace {

// The sizes in the first release, which stay valid when the descriptions grow.
constexpr size_t kFirstTensorSize = offsetof(tilewise_tensor, strides) + sizeof(tilewise_tensor::strides);
constexpr size_t kFirstAttentionSize = offsetof(tilewise_attention_desc, chunk) + sizeof(int64_t);

// Anything larger is garbage rather than a later release's.
constexpr size_t kLargestDescription = 1024;

// An older caller's missing fields read as zero. A newer caller's extra fields must be zero, or they would
// be ignored.
template <class Description>
Description read_sized(std::string_view name, const Description* given, size_t first_size) {
    if (given == nullptr) reject(name, ": must not be null");
    const auto* bytes = reinterpret_cast<const std::byte*>(given);
    const auto size = read_unaligned<size_t>(bytes);
    if (size < first_size || size > kLargestDescription) {
        reject(name, ": struct_size is ", size, "; set it to the sizeof the struct");
    }
    const size_t known = std::min(size, sizeof(Description));
    if (std::any_of(bytes + known, bytes + size, [](std::byte byte) { return byte != std::byte{0}; })) {
        reject(name, ": it sets fields that this release of tilewise does not have");
    }
    Description copy{};
    std::memcpy(&copy, given, known);
    return copy;
}

Format format_of(std::string_view name, int32_t type) {
    switch (type) {
        case TILEWISE_F32: return Format::f32;
        case TILEWISE_F16: return Format::f16;
        case TILEWISE_BF16: return Format::bf16;
        case TILEWISE_BOOL: return Format::boolean;
        case TILEWISE_Q8_0: return Format::q8_0;
        case TILEWISE_Q4_0: return Format::q4_0;
        case TILEWISE_Q4_1: return Format::q4_1;
        case TILEWISE_Q5_0: return Format::q5_0;
        case TILEWISE_Q5_1: return Format::q5_1;
        case TILEWISE_IQ4_NL: return Format::iq4_nl;
        default: reject(name, ": type ", type, " is not a tilewise_type");
    }
}

Tensor read_tensor(std::string_view name, const tilewise_tensor* given) {
    const tilewise_tensor tensor = read_sized(name, given, kFirstTensorSize);
    return make_tensor(name, tensor.data, format_of(name, tensor.type), tensor.rank, tensor.shape,
                       tensor.strides);
}

std::optional<Tensor> read_optional(std::string_view name, const tilewise_tensor* given) {
    if (given == nullptr) return std::nullopt;
    return read_tensor(name, given);
}

}  // namespace

void set_dense_strides(tilewise_tensor* tensor) {
    const tilewise_tensor copy = read_sized("tensor", tensor, kFirstTensorSize);
    dense_strides("tensor", format_of("tensor", copy.type), copy.rank, copy.shape, tensor->strides);
}

Attention read_attention(const tilewise_attention_desc* desc) {
    const tilewise_attention_desc given = read_sized("desc", desc, kFirstAttentionSize);
    if (given.causal != 0 && given.causal != 1) reject("causal: must be 0 or 1, not ", given.causal);
    Attention op{.q = read_tensor("q", given.q),
                 .k = read_tensor("k", given.k),
                 .v = read_tensor("v", given.v),
                 .out = read_tensor("out", given.out),
                 .lse = read_optional("lse", given.lse),
                 .mask = read_optional("mask", given.mask),
                 .mask_scales = read_optional("mask_scales", given.mask_scales),
                 .alibi_slopes = read_optional("alibi_slopes", given.alibi_slopes),
                 .sinks = read_optional("sinks", given.sinks),
                 .scale = given.scale,
                 .softcap = given.softcap,
                 .rules = {given.causal == 1, given.window_left, given.window_right, given.chunk}};
    check_description(op);
    return op;
}

}  // namespace tilewise
