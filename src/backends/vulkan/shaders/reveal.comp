// Follows the block-mask pass, which hid every key at the mask's floor. The floor hides nothing in a row that has no higher
// value, so a workgroup looks at one token's bits, and reads the mask again only if the token sees no key.
#version 450
#include "attention.glsl"

shared uint sees_a_key;
shared uint has_higher_value;

void main() {
    pass.attention = job_address();
    const Token token = Tokens(op.tokens).at[group_index()];
    q_block = QueryBlocks(op.q_blocks).at[token.q_block];
    const uint blocks = op.blocks;
    const Address token_bits = op.token_bits + 8 * Address(group_index()) * blocks;
    const Address marks = op.q_block_marks + 16 * Address(token.q_block) * blocks;
    const View mask = op.mask;
    const Address row = row_of(mask, q_block.batch, q_block.mask_head, token.index);
    const uint floor_bits = floatBitsToUint(op.mask_floor);
    if (thread == 0) sees_a_key = has_higher_value = 0;
    barrier();

    for (uint word = thread; word < 2 * blocks; word += kThreads) {
        if (OutWords(token_bits).at[word] != 0) atomicOr(sees_a_key, 1);
    }
    barrier();
    if (sees_a_key != 0) return;

    // The bits leave out what the rules hide.
    for (uint key = thread; key < mask.size; key += kThreads) {
        const uint bits = floatBitsToUint(value_of(mask, row, key));
        if (bits != kMinusInfinityBits && bits != floor_bits) atomicOr(has_higher_value, 1);
    }
    barrier();
    if (has_higher_value != 0) return;

    for (uint word = thread; word < 2 * blocks; word += kThreads) {
        uint seen = 0;
        [[dont_unroll]] for (uint key = max(32 * word, token.first_key); key < min(32 * word + 32, token.end_key); ++key) {
            if (floatBitsToUint(value_of(mask, row, key)) == floor_bits) seen |= 1u << (key % 32);
        }
        if (seen == 0) continue;
        OutWords(token_bits).at[word] = seen;
        OutWords mark = OutWords(marks + 16 * Address(word / 2));
        // The query block's tokens may all store here, so they store the same: every key that its rules allow.
        mark.at[word % 2] = range_bits(q_block.first_key, q_block.end_key, 32 * word, 16) |
                            range_bits(q_block.first_key, q_block.end_key, 32 * word + 16, 16) << 16;
        mark.at[2] = kBiased;
    }
}
