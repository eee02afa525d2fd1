// One step of a serving engine, as the C API sees it.
#pragma once

#include <gmock/gmock.h>

#include <deque>
#include <tilewise/tilewise.hpp>

namespace tilewise::test {

// Two sequences bring one and two tokens to caches of 15 and 16, in pages of 16. Q = 0, the cache holds
// zeros, and the new keys and values are ones. The merge has the attention's outputs and one part.
struct ServingStep {
    static constexpr float kUntouched = -7;

    // These make tensors that live as long as the step.
    tilewise_tensor* floats(std::initializer_list<int64_t> shape, float value = 1) {
        int64_t count = 1;
        for (const int64_t length : shape) count *= length;
        return &tensors.emplace_back(
            dense_tensor(float_memory.emplace_back(count, value).data(), TILEWISE_F32, shape));
    }
    tilewise_tensor* ints(std::initializer_list<int64_t> shape, std::initializer_list<int32_t> values) {
        return &tensors.emplace_back(
            dense_tensor(int_memory.emplace_back(values).data(), TILEWISE_I32, shape));
    }
    tilewise_tensor* ints(std::initializer_list<int32_t> values) {
        return ints({std::ssize(values)}, values);
    }

    static float value(const tilewise_tensor* tensor, int64_t index) {
        return static_cast<const float*>(tensor->data)[index];
    }

    std::deque<std::vector<float>> float_memory;
    std::deque<std::vector<int32_t>> int_memory;
    std::deque<tilewise_tensor> tensors;

    tilewise_tensor* q = floats({1, 3, 4, 32}, 0);
    tilewise_tensor* k = floats({1, 3, 2, 32});
    tilewise_tensor* v = floats({1, 3, 2, 32});
    tilewise_tensor* k_cache = floats({4, 16, 2, 32}, 0);
    tilewise_tensor* v_cache = floats({4, 16, 2, 32}, 0);
    tilewise_tensor* out = floats({1, 3, 4, 32}, kUntouched);
    tilewise_tensor* lse = floats({1, 4, 3}, kUntouched);
    tilewise_tensor* part_out = floats({1, 3, 4, 32});
    tilewise_tensor* part_lse = floats({1, 4, 3});
    tilewise_tensor* offsets = ints({0, 1, 3});
    tilewise_tensor* table = ints({2, 2}, {2, -1, 3, 0});

    tilewise_sequences tokens{.struct_size = sizeof tokens, .offsets = offsets};
    tilewise_sequences before{.struct_size = sizeof before, .lengths = ints({15, 16}), .page_table = table};
    tilewise_sequences after{.struct_size = sizeof after, .lengths = ints({16, 18}), .page_table = table};

    tilewise_append_desc append{.struct_size = sizeof append,
                                .k = k,
                                .v = v,
                                .k_cache = k_cache,
                                .v_cache = v_cache,
                                .new_sequences = &tokens,
                                .cache_sequences = &before};
    tilewise_attention_desc attention{.struct_size = sizeof attention,
                                      .q = q,
                                      .k = k_cache,
                                      .v = v_cache,
                                      .out = out,
                                      .lse = lse,
                                      .query_sequences = &tokens,
                                      .key_sequences = &after};
    tilewise_merge_desc merge{.struct_size = sizeof merge,
                              .parts = 1,
                              .partial_outs = &part_out,
                              .partial_lses = &part_lse,
                              .out = out,
                              .lse = lse};
};

struct Fault {
    const char* message_start;
    void (*spoil)(ServingStep&);
};

// call(step) must take a sound step, and refuse each fault by name without writing anything.
template <class Call>
void expect_refusals(const std::vector<Fault>& faults, Call call) {
    ServingStep sound;
    ASSERT_EQ(call(sound), TILEWISE_OK) << tilewise_last_error();
    for (const Fault& fault : faults) {
        SCOPED_TRACE(testing::Message() << "fault " << &fault - faults.data() << ", " << fault.message_start);
        ServingStep step;
        fault.spoil(step);
        const auto memory = step.float_memory;
        EXPECT_EQ(call(step), TILEWISE_INVALID_ARGUMENT);
        EXPECT_THAT(tilewise_last_error(), testing::StartsWith(fault.message_start));
        EXPECT_TRUE(step.float_memory == memory);
    }
}

}  // namespace tilewise::test
