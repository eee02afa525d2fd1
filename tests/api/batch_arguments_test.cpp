#include "api/serving_step.h"

namespace tilewise::test {
namespace {

using Step = ServingStep;

void map_slots(Step& step, const tilewise_tensor* slots) {
    step.append.cache_sequences = nullptr;
    step.append.slot_mapping = slots;
}

void rotate(Step& step, int64_t positions, int64_t pairs) {
    step.append.rotary_cos = step.append.rotary_sin = step.floats({positions, pairs});
}

TEST(CApiBatches, AttentionSeesWhatWasAppended) {
    const Step step;
    Context context;
    context.append(step.append);
    context.attention(step.attention);
    EXPECT_FLOAT_EQ(Step::value(step.out, 0), 1.0F / 16);
    EXPECT_FLOAT_EQ(Step::value(step.out, 3 * 4 * 32 - 1), 2.0F / 18);
}

TEST(CApiBatches, AppendAndMergeHeedTheSettings) {
    const Step step;
    Context context;
    context.set(TILEWISE_SETTING_OPS, "attention");
    EXPECT_EQ(tilewise_append(context.handle(), &step.append), TILEWISE_UNSUPPORTED);
    context.merge(step.merge);
    EXPECT_EQ(Step::value(step.out, 0), 1);
    context.set(TILEWISE_SETTING_OPS, "append");
    EXPECT_EQ(tilewise_merge(context.handle(), &step.merge), TILEWISE_UNSUPPORTED);
}

TEST(CApiBatches, AttentionRefusesByName) {
    const std::vector<Fault> faults{
        {"query_sequences:", [](Step& s) { s.tokens.struct_size = 8; }},
        {"query_sequences:", [](Step& s) { s.tokens.page_table = s.table; }},
        {"query_sequences.offsets:",
         [](Step& s) {
             s.tokens.offsets = s.ints({0, 2, 1});
         }},
        {"query_sequences.offsets:",
         [](Step& s) {
             s.tokens.offsets = s.ints({0, 1, 4});
         }},
        {"query_sequences.offsets:",
         [](Step& s) {
             s.tokens.offsets = s.ints({-1, 1, 3});
         }},
        {"query_sequences.offsets:",
         [](Step& s) {
             s.tokens.offsets = s.ints({1, 3}, {0, 1, 3});
         }},
        {"query_sequences.offsets:", [](Step& s) { s.offsets->shape[0] = 0; }},
        {"query_sequences.offsets:", [](Step& s) { s.offsets->type = TILEWISE_F32; }},
        {"query_sequences.offsets:", [](Step& s) { s.offsets->data = nullptr; }},
        {"query_sequences.lengths:",
         [](Step& s) {
             s.tokens.lengths = s.ints({2, 1});
         }},
        {"q:", [](Step& s) { s.q->shape[0] = s.out->shape[0] = s.lse->shape[0] = 2; }},
        {"q:", [](Step& s) { s.q->type = TILEWISE_I32; }},
        {"k:", [](Step& s) { s.k_cache->type = TILEWISE_I32; }},
        {"k:", [](Step& s) { s.after = {.struct_size = sizeof s.after}; }},
        {"out:", [](Step& s) { s.out->type = TILEWISE_F8_E4M3; }},
        {"out:", [](Step& s) { s.out->data = s.table->data; }},
        {"key_sequences.offsets:", [](Step& s) { s.after.offsets = s.offsets; }},
        {"key_sequences.lengths:",
         [](Step& s) {
             s.after.lengths = s.ints({16, 33});
         }},
        {"key_sequences.lengths:",
         [](Step& s) {
             s.after.lengths = s.ints({-1, 18});
         }},
        {"key_sequences.lengths:", [](Step& s) { s.after.lengths = s.ints({16}); }},
        {"key_sequences.lengths:", [](Step& s) { s.after.lengths = s.floats({2}); }},
        {"key_sequences.lengths:", [](Step& s) { s.after.page_table = nullptr; }},
        {"key_sequences.lengths:",
         [](Step& s) {
             s.table->shape[1] = 1, s.after.lengths = s.ints({16, 17});
         }},
        {"key_sequences.left_padding:",
         [](Step& s) {
             s.after.left_padding = s.ints({17, 0});
         }},
        {"key_sequences.left_padding:",
         [](Step& s) {
             s.after.left_padding = s.ints({0, -1});
         }},
        {"key_sequences.rows:",
         [](Step& s) {
             s.after.rows = s.ints({0, 2});
         }},
        {"key_sequences.rows:",
         [](Step& s) {
             s.after.rows = s.ints({-1, 1});
         }},
        {"key_sequences.page_table:",
         [](Step& s) {
             s.after.page_table = s.ints({2, 2}, {2, -1, 3, 4});
         }},
        {"key_sequences.page_table:",
         [](Step& s) {
             s.after.lengths = s.ints({17, 18});
         }},
        {"key_sequences.page_table:", [](Step& s) { s.after.lengths = nullptr; }},
        {"key_sequences.page_table:",
         [](Step& s) {
             s.after.rows = s.ints({1, 0});
         }},
        {"key_sequences.page_table:", [](Step& s) { s.table->shape[0] = 1; }},
        {"key_sequences.page_table:", [](Step& s) { s.table->rank = 1; }},
        {"key_sequences.page_table:", [](Step& s) { s.table->type = TILEWISE_F32; }},
        {"key_sequences.page_table:", [](Step& s) { s.table->data = nullptr; }},
        {"mask:",
         [](Step& s) {
             s.attention.mask = s.floats({2, 17});
         }},
        {"first_positions:",
         [](Step& s) {
             s.attention.first_positions = s.ints({0, 0, 0});
         }},
        {"first_positions:",
         [](Step& s) {
             s.attention.first_positions = s.ints({0, INT32_MAX});
         }},
        {"first_positions:",
         [](Step& s) {
             s.attention.first_positions = s.ints({INT32_MIN, 0});
         }},
        {"first_positions:", [](Step& s) { s.attention.first_positions = s.floats({2}); }},
        {"qv:", [](Step& s) { s.attention.qv = s.k; }},
        {"qv:", [](Step& s) { s.attention.qv = s.part_out, s.part_out->data = nullptr; }},
        {"q_descales:",
         [](Step& s) {
             s.attention.q_descales = s.floats({2, 4});
         }},
        {"k_descales:", [](Step& s) { s.attention.k_descales = s.table; }},
        {"v_descales:",
         [](Step& s) {
             s.attention.v_descales = s.floats({3, 2});
         }},
        {"batch_invariant:", [](Step& s) { s.attention.batch_invariant = 2; }},
    };
    Context context;
    expect_refusals(faults, [&](Step& s) { return tilewise_attention(context.handle(), &s.attention); });
}

TEST(CApiBatches, AppendRefusesByName) {
    const std::vector<Fault> faults{
        {"desc:", [](Step& s) { s.append.struct_size = 16; }},
        {"k:", [](Step& s) { s.append.k = nullptr; }},
        {"k:", [](Step& s) { s.k->data = nullptr; }},
        {"k:", [](Step& s) { s.k->type = TILEWISE_Q8_0; }},
        {"k:", [](Step& s) { s.k->shape[2] = 1; }},
        {"v:", [](Step& s) { s.append.v_cache = nullptr; }},
        {"v:", [](Step& s) { s.v->shape[1] = 2; }},
        {"k_cache:", [](Step& s) { s.append.k_cache = nullptr; }},
        {"k_cache:", [](Step& s) { s.k_cache->type = TILEWISE_BOOL; }},
        {"k_cache:", [](Step& s) { s.k_cache->strides[0] = 0; }},
        {"k_cache:", [](Step& s) { s.append.v_cache = s.k_cache; }},
        {"k_cache:", [](Step& s) { s.k->data = s.k_cache->data; }},
        {"k_cache:",
         [](Step& s) {
             s.append.cache_sequences = nullptr, s.k_cache->shape[0] = s.v_cache->shape[0] = 2,
             s.k_cache->shape[1] = s.v_cache->shape[1] = 1;
         }},
        {"v_cache:", [](Step& s) { s.v_cache->shape[1] = 8; }},
        {"v_cache:", [](Step& s) { s.v_cache->data = nullptr; }},
        {"new_sequences.offsets:",
         [](Step& s) {
             s.tokens.offsets = s.ints({0, 3, 2});
         }},
        {"cache_sequences.lengths:",
         [](Step& s) {
             s.before.lengths = s.ints({15, 33});
         }},
        {"cache_sequences.lengths:", [](Step& s) { s.table->shape[1] = 1; }},
        {"cache_sequences.page_table:",
         [](Step& s) {
             s.before.lengths = s.ints({16, 16});
         }},
        {"cache_sequences.page_table:",
         [](Step& s) {
             s.before.page_table = s.ints({2, 2}, {2, -1, 3, 4});
         }},
        {"slot_mapping:",
         [](Step& s) {
             s.append.slot_mapping = s.ints({0, 1, 2});
         }},
        {"slot_mapping:",
         [](Step& s) {
             map_slots(s, s.ints({0, 1, 64}));
         }},
        {"slot_mapping:",
         [](Step& s) {
             map_slots(s, s.ints({0, 1, -2}));
         }},
        {"slot_mapping:",
         [](Step& s) {
             map_slots(s, s.ints({0, 1}));
         }},
        {"slot_mapping:", [](Step& s) { map_slots(s, s.floats({3})); }},
        {"k_descales:",
         [](Step& s) {
             s.append.k_descales = s.floats({2, 4});
         }},
        {"v_descales:", [](Step& s) { s.append.v_descales = s.table; }},
        {"v_descales:",
         [](Step& s) { s.append.v = s.append.v_cache = nullptr, s.append.v_descales = s.floats({1}); }},
        {"rotary_cos:",
         [](Step& s) {
             s.append.rotary_cos = s.floats({18, 16});
         }},
        {"rotary_cos:", [](Step& s) { rotate(s, 17, 16); }},
        {"rotary_cos:", [](Step& s) { rotate(s, 18, 17); }},
        {"rotary_sin:",
         [](Step& s) {
             rotate(s, 18, 16), s.append.rotary_sin = s.floats({18, 8});
         }},
        {"rotary_positions:",
         [](Step& s) {
             s.append.rotary_positions = s.ints({0, 1, 2});
         }},
        {"rotary_positions:",
         [](Step& s) {
             rotate(s, 18, 16), s.append.rotary_positions = s.ints({0, 1, 18});
         }},
        {"rotary_positions:",
         [](Step& s) {
             rotate(s, 18, 16), s.append.rotary_positions = s.ints({0, -1, 2});
         }},
        {"rotary_positions:",
         [](Step& s) {
             rotate(s, 18, 16), s.append.rotary_positions = s.ints({0, 1});
         }},
        {"rotary_positions:",
         [](Step& s) {
             rotate(s, 18, 16), map_slots(s, s.ints({0, 1, 2}));
         }},
        {"rotary_interleaved:", [](Step& s) { s.append.rotary_interleaved = 2; }},
    };
    Context context;
    expect_refusals(faults, [&](Step& s) { return tilewise_append(context.handle(), &s.append); });
}

TEST(CApiBatches, MergeRefusesByName) {
    const std::vector<Fault> faults{
        {"desc:", [](Step& s) { s.merge.struct_size = 0; }},
        {"parts:", [](Step& s) { s.merge.parts = -1; }},
        {"parts:", [](Step& s) { s.merge.parts = INT64_MAX; }},
        {"partial_outs:", [](Step& s) { s.merge.partial_outs = nullptr; }},
        {"partial_outs:", [](Step& s) { s.part_out = nullptr; }},
        {"partial_outs:", [](Step& s) { s.part_out->data = nullptr; }},
        {"partial_outs:", [](Step& s) { s.part_out->shape[3] = 16; }},
        {"partial_lses:", [](Step& s) { s.merge.partial_lses = nullptr; }},
        {"partial_lses:", [](Step& s) { s.part_lse->type = TILEWISE_F16; }},
        {"partial_lses:",
         [](Step& s) {
             s.part_lse = s.floats({1, 3, 4});
         }},
        {"out:", [](Step& s) { s.merge.out = nullptr; }},
        {"out:", [](Step& s) { s.out->type = TILEWISE_Q8_0; }},
        {"out:", [](Step& s) { s.part_out = s.out; }},
        {"lse:", [](Step& s) { s.lse->shape[2] = 2; }},
    };
    Context context;
    expect_refusals(faults, [&](Step& s) { return tilewise_merge(context.handle(), &s.merge); });
}

}  // namespace
}  // namespace tilewise::test
