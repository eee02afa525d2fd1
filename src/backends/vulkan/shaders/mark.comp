// The block-mask pass. A workgroup reads one query block's rows of the mask over one block of keys, and leaves a mark for the
// block and a bit for each token and key. Attention then reads the mask again only where it holds a bias.
#version 450
#include "attention.glsl"

WRITABLE(OutWordQuads, uvec4, 16);

const uint kLaneKeys = kBlockKeys / kTeam;

shared uint seen_by_any[2];
shared uint mark;

void main() {
    pass.attention = job_address();
    const uint blocks = op.blocks;
    const uint block = group_index() % blocks;
    const uint q_block_index = group_index() / blocks;
    q_block = QueryBlocks(op.q_blocks).at[q_block_index];
    const View mask = op.mask;
    const uint floor_bits = floatBitsToUint(op.mask_floor);
    if (thread < 2) seen_by_any[thread] = 0;
    if (thread == 0) mark = kFull;
    barrier();

    const uint lane = thread % kTeam;
    const uint start = block * kBlockKeys + lane * kLaneKeys;
    for (uint place = thread / kTeam; place < q_block.tokens; place += kThreads / kTeam) {
        const Token token = Tokens(op.tokens).at[q_block.first_token + place];
        const Address row = row_of(mask, q_block.batch, q_block.mask_head, token.index);
        uint seen = 0;
        bool biased = false;
        [[dont_unroll]] for (uint key = max(start, token.first_key); key < min(start + kLaneKeys, token.end_key); ++key) {
            const uint bits = floatBitsToUint(value_of(mask, row, key));
            if (bits == kMinusInfinityBits || bits == floor_bits) continue;
            seen |= 1u << (key - start);
            biased = biased || bits << 1 != 0;
        }
        const Address token_bits = op.token_bits + 8 * (Address(q_block.first_token + place) * blocks + block);
        OutBytes(token_bits).at[lane] = uint8_t(seen);
        if (seen != 0) atomicOr(seen_by_any[lane / 4], seen << (lane % 4 * kLaneKeys));
        if (biased || seen != range_bits(0, q_block.key_count, start, kLaneKeys)) atomicMax(mark, biased ? kBiased : kPartial);
    }
    barrier();

    if (thread == 0) {
        const uvec2 keys = uvec2(seen_by_any[0], seen_by_any[1]);
        OutWordQuads(op.q_block_marks + 16 * Address(group_index())).at[0] = uvec4(keys, keys == uvec2(0) ? kEmpty : mark, 0);
    }
}
