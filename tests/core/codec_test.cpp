#include <cmath>

#include "support/problem.h"

namespace tilewise::test {
namespace {

TEST(Half, EveryF16DecodesToItsDefinitionAndBack) {
    for (uint32_t bits = 0; bits <= 0xffff; ++bits) {
        const auto exponent = static_cast<int>(bits >> 10 & 31);
        const auto fraction = static_cast<float>(bits & 1023);
        const float value = f16_to_float(bits);
        if (exponent == 31 && fraction != 0) {
            ASSERT_TRUE(std::isnan(value) && std::isnan(f16_to_float(float_to_f16(value))));
            continue;
        }
        float magnitude =
            exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
        if (exponent == 31) magnitude = kInfinity;
        ASSERT_EQ(value, bits >= 0x8000 ? -magnitude : magnitude) << bits;
        ASSERT_EQ(float_to_f16(value), bits);
    }
}

TEST(Half, RoundsToNearestWithTiesToEven) {
    for (uint16_t bits = 0; bits < 0x7bff; ++bits) {
        const float tie = (f16_to_float(bits) + f16_to_float(bits + 1)) / 2;
        ASSERT_EQ(float_to_f16(tie), bits + bits % 2);
        ASSERT_EQ(float_to_f16(std::nextafter(tie, 0.0F)), bits);
        ASSERT_EQ(float_to_f16(std::nextafter(tie, kInfinity)), bits + 1);
    }
    EXPECT_EQ(float_to_f16(65519.0F), 0x7bff);
    EXPECT_EQ(float_to_f16(65520.0F), 0x7c00);
    EXPECT_EQ(bf16_to_float(float_to_bf16(1 + 0x1p-8F)), 1);
    EXPECT_EQ(bf16_to_float(float_to_bf16(1 + 0x3p-8F)), 1 + 0x1p-6F);
    EXPECT_TRUE(std::isnan(bf16_to_float(float_to_bf16(std::bit_cast<float>(0x7f800001U)))));
}

TEST(Half, EveryF8DecodesToItsDefinitionAndBack) {
    for (int code = 0; code < 256; ++code) {
        const int exponent = code >> 3 & 15;
        const auto fraction = static_cast<float>(code & 7);
        const float magnitude =
            exponent == 0 ? std::ldexp(fraction, -9) : std::ldexp(8 + fraction, exponent - 10);
        const float value = f8_to_float(code);
        if (code % 128 == 127) {
            ASSERT_TRUE(std::isnan(value));
        } else {
            ASSERT_EQ(value, code >= 128 ? -magnitude : magnitude) << code;
        }
        ASSERT_EQ(float_to_f8(value), code);
    }
}

TEST(Half, F8RoundsToNearestWithTiesToEvenAndSaturates) {
    for (uint8_t code = 0; code < 0x7e; ++code) {
        const float tie = (f8_to_float(code) + f8_to_float(code + 1)) / 2;
        ASSERT_EQ(float_to_f8(-tie), 0x80 + code + code % 2);
        ASSERT_EQ(float_to_f8(std::nextafter(tie, 0.0F)), code);
        ASSERT_EQ(float_to_f8(std::nextafter(tie, kInfinity)), code + 1);
    }
    for (const float large : {448.0F, 465.0F, 480.0F, 1e30F, kInfinity}) {
        EXPECT_EQ(f8_to_float(float_to_f8(large)), 448);
        EXPECT_EQ(f8_to_float(float_to_f8(-large)), -448);
    }
}

// Values 0, 1, 16 and 31 of a block that starts with these bytes and is otherwise zero.
std::array<float, 4> decoded(Format format, std::vector<uint8_t> bytes) {
    bytes.resize(info(format).block_bytes);
    std::array<float, kQuantBlock> values{};
    decode_row(format, reinterpret_cast<const std::byte*>(bytes.data()), 0, kQuantBlock, values.data());
    return {values[0], values[1], values[16], values[31]};
}

// In f16, the bytes 00 40 are 2, and 00 3c are 1.
TEST(Codec, ReadsGgmlBlocks) {
    using Values = std::array<float, 4>;
    EXPECT_EQ(decoded(Format::q8_0, {0x00, 0x40, 0x7f, 0x80}), (Values{254, -256, 0, 0}));
    EXPECT_EQ(decoded(Format::q4_0, {0x00, 0x40, 0xf9, 0x03}), (Values{2, -10, 14, -16}));
    EXPECT_EQ(decoded(Format::q4_1, {0x00, 0x40, 0x00, 0x3c, 0xf9, 0x03}), (Values{19, 7, 31, 1}));
    EXPECT_EQ(decoded(Format::q5_0, {0x00, 0x40, 0x01, 0, 0, 0x80, 0xf9, 0x03}), (Values{18, -26, -2, 0}));
    EXPECT_EQ(decoded(Format::q5_1, {0x00, 0x40, 0x00, 0x3c, 0x02, 0, 0x01, 0, 0xf9, 0x03}),
              (Values{19, 39, 63, 1}));
    EXPECT_EQ(decoded(Format::iq4_nl, {0x00, 0x40, 0xf9, 0x03}), (Values{26, -130, 226, -254}));
}

TEST(Codec, QuantizesToWithinAStep) {
    for (const Format format : kCacheFormats) {
        if (!info(format).quantized()) continue;
        TensorStore store;
        const Tensor exact = store.make(Format::f32, {1024}, noise(1));
        const Tensor coded = store.make(format, {1024}, noise(1));
        std::vector<float> values(1024);
        coded.read_row(coded.data, values.data());
        const float step = 2 * std::sqrt(3.0F) / static_cast<float>(1 << info(format).code_bits);
        for (int64_t i = 0; i < 1024; ++i)
            ASSERT_NEAR(values[i], exact.value(0, 0, 0, i), step) << info(format).name;
    }
}

}  // namespace
}  // namespace tilewise::test
