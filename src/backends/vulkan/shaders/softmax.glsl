// The online softmax of a tile, with a few lanes to each row. The includer defines kRows, `scores` and put_weights.

const uint kRowLanes = kRows * kTeam > kThreads ? kThreads / kRows : kTeam;
const uint kLaneKeys = kBlockKeys / kRowLanes;

// By how much each row's earlier sums shrink at this block.
shared float rescale[kRows];

// Of this thread's row.
float max_of_row = kMinusInfinity;
float lane_sum = 0;
uint lane_seen = 0;
vec4 row_terms;
Token row_token;
Address row_bits;
Address row_mask;

float softcap;
bool has_slopes;
View mask;

void open_row() {
    const uint row = min(thread / kRowLanes, tile_rows - 1);
    row_terms = Quads(pass.row_terms).at[tile.first_row + row];
    row_token = Tokens(op.tokens).at[token_place(row)];
    if (thread / kRowLanes >= tile_rows) row_token.end_key = 0;
    softcap = op.softcap;
    has_slopes = op.slopes.address != 0;
    mask = op.mask;
    row_mask = row_of(mask, q_block.batch, head_of(row), row_token.index);
    row_bits = op.token_bits == 0 ? 0 : op.token_bits + 8 * Address(token_place(row)) * op.blocks;
}

// Vulkan's tanh may lose its digits near zero, overflow far from it, and swallow a NaN.
vec4 exact_tanh(vec4 x) {
    const vec4 square = x * x;
    const vec4 series = x + x * square * (-1.0 / 3 + square * (2.0 / 15 + square * (-17.0 / 315 + square * (62.0 / 2835))));
    const vec4 rescale_factor = exp(-2 * abs(x));
    return mix(series, sign(x) * (1 - rescale_factor) / (1 + rescale_factor), greaterThan(square, vec4(0.0625)));
}

// Turns the block's raw scores into weights.
void weigh_block(uint block, uint mark, float weight_unit) {
    const uint row = thread / kRowLanes;
    // Spare threads idle rather than return, after which lanes would not have to meet again for the shuffles.
    const uint quads = row < kRows ? kLaneKeys / 4 : 0;
    const uint lane_start = thread % kRowLanes * kLaneKeys;
    const uint start = block * kBlockKeys + lane_start;
    lane_seen = range_bits(row_token.first_key, row_token.end_key, start, kLaneKeys);
    if (mark != kFull && row_bits != 0) lane_seen &= Words(row_bits).at[2 * block + lane_start / 32] >> (lane_start % 32);
    if (mark == kBiased) {
        [[dont_unroll]] for (uint left = row_bits == 0 ? lane_seen : 0; left != 0; left &= left - 1) {
            const uint key = findLSB(left);
            if (floatBitsToUint(value_of(mask, row_mask, start + key)) == kMinusInfinityBits) lane_seen ^= 1u << key;
        }
    }

    const uint first_cell = row * kPanelStride + lane_start / 4;
    float max_score = max_of_row;
    [[dont_unroll]] for (uint quad = 0; quad < quads; ++quad) {
        const bvec4 seen = notEqual(uvec4(lane_seen >> (4 * quad)) & uvec4(1, 2, 4, 8), uvec4(0));
        precise vec4 score = scores[first_cell + quad] * row_terms.x * row_terms.y;
        if (softcap > 0) score = softcap * exact_tanh(score / softcap);
        if (mark == kBiased && any(seen)) score += row_terms.w * load_quad(kAnyLayout, mask, row_mask, start + 4 * quad);
        if (has_slopes) score -= row_terms.z * vec4(abs(row_token.position - ivec4(start + 4 * quad + uvec4(0, 1, 2, 3))));
        score = mix(vec4(kMinusInfinity), score, seen);
        scores[first_cell + quad] = score;
        max_score = max(max_score, max(max(score.x, score.y), max(score.z, score.w)));
    }
    max_score = max_over(kRowLanes, max_score);

    const float base = base_of(max_score);
    precise vec4 sums = vec4(0);
    [[dont_unroll]] for (uint quad = 0; quad < quads; ++quad) {
        const vec4 weights = exp(scores[first_cell + quad] - base);
        sums += weights;
        put_weights(row, lane_start / 4 + quad, weights * weight_unit);
    }
    const float rescale_factor = exp(max_of_row - base);
    precise float sum = lane_sum * rescale_factor + ((sums.x + sums.y) + (sums.z + sums.w));
    lane_sum = sum;
    max_of_row = max_score;
    if (lane_start == 0 && row < kRows) rescale[row] = rescale_factor;
}

// Makes this thread's row NaN if it saw one of these keys of the block.
void spoil_row(uint low_keys, uint high_keys) {
    const uint lane_start = thread % kRowLanes * kLaneKeys;
    if (((lane_start < 32 ? low_keys : high_keys) >> (lane_start % 32) & lane_seen) != 0) {
        lane_sum = uintBitsToFloat(0x7fc00000u);
    }
}
