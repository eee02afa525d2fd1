// The tables that all of attention's shaders read.
#include "common.glsl"
#include "decode.glsl"

READABLE(Attentions, Attention, 8);
READABLE(Passes, Pass, 8);
READABLE(Sequences, Sequence, 8);
READABLE(Tokens, Token, 4);
READABLE(QueryBlocks, QueryBlock, 4);
READABLE(Tiles, Tile, 4);
READABLE(KvSplits, KvSplit, 4);

const uint kBlockKeys = kPanelRight;

Pass pass;
#define op Attentions(pass.attention).at[0]

Tile tile;
QueryBlock q_block;
uint tile_rows;

void open_tile(uint index) {
    tile = Tiles(op.tiles).at[index];
    q_block = QueryBlocks(op.q_blocks).at[tile.q_block];
    tile_rows = q_block.tokens * tile.group_heads;
}

uint token_place(uint row) { return q_block.first_token + row / tile.group_heads; }
uint head_of(uint row) { return tile.first_head + row % tile.group_heads; }

Address state_of(uint kv_split, uint slice, uint row) {
    const uint index = tile.first_state + (kv_split * op.slices + slice) * tile_rows + row;
    return pass.states + Address(index) * (kStateHeaderBytes + 4 * op.slice_size);
}

// A bit for each of the `count` keys from `start` that lies in [first, end). `count` is at most 16.
uint range_bits(uint first, uint end, uint start, uint count) {
    const uint below_end = (1u << (clamp(end, start, start + count) - start)) - 1;
    return below_end & ~0u << (clamp(first, start, start + count) - start);
}
