#include "api/descriptions.h"

#include <functional>

#include "api/guard.h"

namespace tilewise {
namespace {

// The sizes in the first release, which stay valid when the descriptions grow.
constexpr size_t kFirstTensorSize = offsetof(tilewise_tensor, buffer) + sizeof(void*);
constexpr size_t kFirstAttentionSize = offsetof(tilewise_attention_desc, batch_invariant) + sizeof(int64_t);
constexpr size_t kFirstSequencesSize = offsetof(tilewise_sequences, page_table) + sizeof(void*);
constexpr size_t kFirstAppendSize = offsetof(tilewise_append_desc, rotary_interleaved) + sizeof(int64_t);
constexpr size_t kFirstMergeSize = offsetof(tilewise_merge_desc, lse) + sizeof(void*);
constexpr size_t kFirstMatmulSize = offsetof(tilewise_matmul_desc, experts) + sizeof(void*);
constexpr size_t kFirstRmsNormSize = offsetof(tilewise_rms_norm_desc, epsilon) + sizeof(double);
constexpr size_t kFirstAddSize = offsetof(tilewise_add_desc, out) + sizeof(void*);
constexpr size_t kFirstGateSize = offsetof(tilewise_gate_desc, activation) + sizeof(int64_t);

// Anything larger is garbage rather than a later release's.
constexpr size_t kLargestDescription = 1024;

// An older caller's missing fields read as zero. A newer caller's extra fields must be zero, or they would
// be ignored.
template <class Description>
Description read_sized(std::string_view name, const Description* given, size_t first_size) {
    if (given == nullptr) reject(name, ": must not be null");
    const auto* bytes = reinterpret_cast<const std::byte*>(given);
    const auto size = read_unaligned<size_t>(bytes);
    if (size < first_size || size > kLargestDescription || size % alignof(Description) != 0) {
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

// The table and the public enum must agree: a row that lacks an enumerator does not compile.
#define TILEWISE_CHECK_NUMBER(id, NAME, number, ...) static_assert(TILEWISE_##NAME == (number));
TILEWISE_FORMATS(TILEWISE_CHECK_NUMBER)
#undef TILEWISE_CHECK_NUMBER

// Nor does an enumerator that lacks a row.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"
#define TILEWISE_CASE(id, NAME, ...) case TILEWISE_##NAME:
[[maybe_unused]] void require_a_row(tilewise_type type) {
    switch (type) { TILEWISE_FORMATS(TILEWISE_CASE) break; }
}
#undef TILEWISE_CASE
#pragma GCC diagnostic pop

Format format_of(std::string_view name, int32_t type) {
    if (type < 1 || type > std::ssize(kFormats)) reject(name, ": type ", type, " is not a tilewise_type");
    return static_cast<Format>(type);
}

void place_in(const DeviceBuffer& buffer, std::string_view name, Tensor& tensor) {
    if (tensor.empty()) tensor.data = buffer.data();
    const auto room = static_cast<uintptr_t>(buffer.size());
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(lowest_byte(tensor)) - reinterpret_cast<uintptr_t>(buffer.data());
    if (offset > room || static_cast<uintptr_t>(spanned_bytes(tensor)) > room - offset)
        reject(name, ": it does not lie within its buffer of ", room, " bytes");
    if (buffer.device() == Device::cpu && !buffer.is_temporary()) return;
    if (is_index(tensor.format) && buffer.device() != Device::cuda)
        reject(name, ": I32 and I64 tensors must be in host memory, or in a CUDA buffer");
    tensor.buffer = &buffer;
}

bool read_flag(std::string_view name, int64_t value) {
    if (value != 0 && value != 1) reject(name, ": must be 0 or 1, not ", value);
    return value == 1;
}

// They cannot stand for dense ones, which would read past a value that is meant to repeat.
void refuse_forgotten_strides(std::string_view name, const tilewise_tensor& given, const Tensor& tensor) {
    if (given.allows_zero_strides == 1) return;
    if (given.allows_zero_strides != 0)
        reject(name, ": allows_zero_strides must be 0 or 1, not ", given.allows_zero_strides);
    const bool needs_none =
        tensor.empty() || tensor.shape == Shape{1, 1, 1, info(tensor.format).block_values};
    if (!needs_none && std::all_of(given.strides, given.strides + given.rank, std::logical_not())) {
        reject(name,
               ": its strides are all zero; call tilewise_tensor_set_dense_strides, or set "
               "allows_zero_strides to repeat one value");
    }
}

Tensor read_tensor(std::string_view name, const tilewise_tensor* given) {
    const tilewise_tensor copy = read_sized(name, given, kFirstTensorSize);
    Tensor tensor =
        make_tensor(name, copy.data, format_of(name, copy.type), copy.rank, copy.shape, copy.strides);
    refuse_forgotten_strides(name, copy, tensor);
    if (copy.buffer != nullptr) place_in(*copy.buffer->memory, name, tensor);
    return tensor;
}

std::optional<Tensor> read_optional(std::string_view name, const tilewise_tensor* given) {
    if (given == nullptr) return std::nullopt;
    return read_tensor(name, given);
}

// A description's name and those of its fields, spelled out so that reading allocates nothing.
using SequenceNames = std::array<std::string_view, 6>;
#define TILEWISE_SEQUENCE_NAMES(name)                                                                  \
    SequenceNames {                                                                                    \
        name, name ".offsets", name ".lengths", name ".left_padding", name ".rows", name ".page_table" \
    }

Sequences read_sequences(const SequenceNames& names, const tilewise_sequences* given) {
    if (given == nullptr) return {};
    const tilewise_sequences sequences = read_sized(names[0], given, kFirstSequencesSize);
    return {read_optional(names[1], sequences.offsets), read_optional(names[2], sequences.lengths),
            read_optional(names[3], sequences.left_padding), read_optional(names[4], sequences.rows),
            read_optional(names[5], sequences.page_table)};
}

template <class AnyOp>
AnyOp checked(AnyOp op) {
    check(op);
    return op;
}

}  // namespace

void set_dense_strides(tilewise_tensor* tensor) {
    const tilewise_tensor copy = read_sized("tensor", tensor, kFirstTensorSize);
    dense_strides("tensor", format_of("tensor", copy.type), copy.rank, copy.shape, tensor->strides);
}

Tensor read_temporary(const tilewise_tensor* tensor) {
    tilewise_tensor copy = read_sized("tensor", tensor, kFirstTensorSize);
    const Format format = format_of("tensor", copy.type);
    if (is_index(format)) reject("tensor: I32 and I64 tensors must be in host memory");
    dense_strides("tensor", format, copy.rank, copy.shape, copy.strides);
    return make_tensor("tensor", nullptr, format, copy.rank, copy.shape, copy.strides);
}

Attention read_attention(const tilewise_attention_desc* desc) {
    const tilewise_attention_desc given = read_sized("desc", desc, kFirstAttentionSize);
    Attention op{
        .q = read_tensor("q", given.q),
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
        .rules = {read_flag("causal", given.causal), given.window_left, given.window_right, given.chunk},
        .query_sequences = read_sequences(TILEWISE_SEQUENCE_NAMES("query_sequences"), given.query_sequences),
        .key_sequences = read_sequences(TILEWISE_SEQUENCE_NAMES("key_sequences"), given.key_sequences),
        .first_positions = read_optional("first_positions", given.first_positions),
        .qv = read_optional("qv", given.qv),
        .q_descales = read_optional("q_descales", given.q_descales),
        .k_descales = read_optional("k_descales", given.k_descales),
        .v_descales = read_optional("v_descales", given.v_descales),
        .batch_invariant = read_flag("batch_invariant", given.batch_invariant),
        .constant_mask = read_flag("constant_mask", given.constant_mask)};
    check_description(op);
    return op;
}

Attention read_whole_attention(const tilewise_attention_desc* desc) {
    const Attention op = read_attention(desc);
    check_memory(op);
    return op;
}

Append read_append(const tilewise_append_desc* desc) {
    const tilewise_append_desc given = read_sized("desc", desc, kFirstAppendSize);
    return checked(Append{
        .k = read_tensor("k", given.k),
        .k_cache = read_tensor("k_cache", given.k_cache),
        .v = read_optional("v", given.v),
        .v_cache = read_optional("v_cache", given.v_cache),
        .new_sequences = read_sequences(TILEWISE_SEQUENCE_NAMES("new_sequences"), given.new_sequences),
        .cache_sequences = read_sequences(TILEWISE_SEQUENCE_NAMES("cache_sequences"), given.cache_sequences),
        .slot_mapping = read_optional("slot_mapping", given.slot_mapping),
        .k_descales = read_optional("k_descales", given.k_descales),
        .v_descales = read_optional("v_descales", given.v_descales),
        .rotary_cos = read_optional("rotary_cos", given.rotary_cos),
        .rotary_sin = read_optional("rotary_sin", given.rotary_sin),
        .rotary_positions = read_optional("rotary_positions", given.rotary_positions),
        .rotary_interleaved = read_flag("rotary_interleaved", given.rotary_interleaved)});
}

Merge read_merge(const tilewise_merge_desc* desc) {
    const tilewise_merge_desc given = read_sized("desc", desc, kFirstMergeSize);
    if (given.parts < 0 || given.parts > kMaxMergedParts)
        reject("parts: must be 0 to ", kMaxMergedParts, ", not ", given.parts);
    Merge op{{}, read_tensor("out", given.out), read_optional("lse", given.lse)};
    for (int64_t part = 0; part < given.parts; ++part) {
        const auto read_part = [&](std::string_view name, const tilewise_tensor* const* list) {
            return read_tensor(name, list != nullptr ? list[part] : nullptr);
        };
        op.parts.push_back(
            {read_part("partial_outs", given.partial_outs), read_part("partial_lses", given.partial_lses)});
    }
    check(op);
    return op;
}

Matmul read_matmul(const tilewise_matmul_desc* desc) {
    const tilewise_matmul_desc given = read_sized("desc", desc, kFirstMatmulSize);
    return checked(Matmul{read_tensor("weights", given.weights), read_tensor("x", given.x),
                          read_tensor("out", given.out), read_optional("experts", given.experts),
                          read_flag("batch_invariant", given.batch_invariant)});
}

RowOp read_rms_norm(const tilewise_rms_norm_desc* desc) {
    const tilewise_rms_norm_desc given = read_sized("desc", desc, kFirstRmsNormSize);
    return checked(RowOp{RowOp::Kind::rms_norm, read_tensor("x", given.x),
                         read_optional("weights", given.weights), read_tensor("out", given.out),
                         static_cast<float>(given.epsilon)});
}

RowOp read_add(const tilewise_add_desc* desc) {
    const tilewise_add_desc given = read_sized("desc", desc, kFirstAddSize);
    return checked(RowOp{RowOp::Kind::add, read_tensor("a", given.a), read_tensor("b", given.b),
                         read_tensor("out", given.out)});
}

RowOp read_gate(const tilewise_gate_desc* desc) {
    const tilewise_gate_desc given = read_sized("desc", desc, kFirstGateSize);
    constexpr std::array kKinds{RowOp::Kind::mul, RowOp::Kind::silu, RowOp::Kind::gelu};
    if (given.activation < 0 || given.activation >= std::ssize(kKinds))
        reject("activation: ", given.activation, " is not a tilewise_activation");
    return checked(RowOp{kKinds[given.activation], read_tensor("gate", given.gate),
                         read_tensor("up", given.up), read_tensor("out", given.out)});
}

}  // namespace tilewise
