// Walks one segment of a KV split, block by block, for both kernels. The includer defines score_block, sum_values and store_sums.

#define kKeyLayout kFirstLayout
#define kValueLayout kSecondLayout

// Where the block's keys lie, or zero for one that no row sees.
shared Address key_rows[kBlockKeys];
shared Address value_rows[kBlockKeys];

// The keys whose values are not finite.
shared uint quarantined[2];

View keys;
View values;
uint query_size;
uint qv_start;
uint first_column;
uint slice_size;
uint block_mark;
Address first_state;

vec4 load_query(uint row, uint index) {
    return Quads(pass.queries + Address(tile.first_row + min(row, tile_rows - 1)) * query_size * 4).at[index / 4];
}

vec4 load_value_quad(uint key, uint index) {
    const Address row = value_rows[key];
    if (row == 0) return vec4(0);
    return load_quad(kValueLayout, values, row, index);
}

// What a prepared query's quad is multiplied by: K, and after that V if there is a qv.
vec4 load_key_quad(uint key, uint index) {
    if (index >= qv_start) return load_value_quad(key, index - qv_start);
    const Address row = key_rows[key];
    if (row == 0) return vec4(0);
    return load_quad(kKeyLayout, keys, row, index);
}

// A row that does not see a key gives it a weight of zero, which would not cancel a NaN.
vec4 load_finite_value_quad(uint key, uint index) {
    const vec4 quad = load_value_quad(key, index);
    if (block_mark == kFull || !any(equal(floatBitsToUint(quad) & 0x7f800000u, uvec4(0x7f800000u)))) return quad;
    atomicOr(quarantined[key / 32], 1u << (key % 32));
    return vec4(0);
}

// The factors of the earlier segments' sums and of this one's.
shared vec2 segment_shares[kRows];

Address state_row(uint row) { return first_state + Address(row) * (kStateHeaderBytes + 4 * slice_size); }

void store_quad(uint row, uint quad, vec4 sums) {
    if (row >= tile_rows || 4 * quad >= slice_size) return;
    OutQuads state = OutQuads(state_row(row) + kStateHeaderBytes);
    precise vec4 total = sums;
    if (pass.first_step > 0) total = state.at[quad] * segment_shares[row].x + sums * segment_shares[row].y;
    state.at[quad] = total;
}

void store_header() {
    const uint row = thread / kRowLanes;
    precise float sum = sum_over(kRowLanes, lane_sum);
    if (row >= tile_rows || thread % kRowLanes != 0) return;
    float max_score = max_of_row;
    if (pass.first_step > 0) {
        const vec4 earlier = OutQuads(state_row(row)).at[0];
        max_score = max(max_score, earlier.x);
        const vec2 shares = exp(vec2(earlier.x, max_of_row) - base_of(max_score));
        sum = earlier.y * shares.x + sum * shares.y;
        segment_shares[row] = shares;
    }
    OutQuads(state_row(row)).at[0] = vec4(max_score, sum, 0, 0);
}

void locate_key(Sequence sequence, uint page_size, uint key, bool wanted) {
    uint slot = sequence.first_slot + key;
    uint page = 0;
    if (wanted && sequence.pages != 0) {
        page = Words(sequence.pages + 4 * Address(slot / page_size)).at[0];
        slot %= page_size;
    }
    key_rows[thread] = wanted ? sequence.keys + row_of(keys, page, slot, tile.kv_head) : 0;
    value_rows[thread] = wanted ? sequence.values + row_of(values, page, slot, tile.kv_head) : 0;
}

// Without a block-mask pass, this is all that the rules tell.
uvec4 mark_by_rules(uint block) {
    const uint start = block * kBlockKeys;
    const bool is_full = q_block.first_common_key <= start && q_block.end_common_key >= min(start + kBlockKeys, q_block.key_count);
    return uvec4(~0u, ~0u, mask.address != 0 ? kBiased : is_full ? kFull : kPartial, 0);
}

// Leaves the raw scores in `scores`. It may use barriers, and needs none after it.
void score_block();

// Shrinks the sums by `rescale`, and adds the weighted values. It starts after a barrier, and must end with one.
void sum_values();

// Passes every sum to store_quad.
void store_sums();

void walk_segment() {
    pass = Passes(job_address()).at[0];
    const uint slice = group_index() % op.slices;
    const KvSplit kv_split = KvSplits(pass.kv_splits).at[group_index() / op.slices];
    open_tile(kv_split.tile);
    const uint first_block = q_block.first_key / kBlockKeys + kv_split.index;
    const uint end_block = ceil_div(q_block.end_key, kBlockKeys);
    const uint end_step = min(ceil_div(max(end_block, first_block) - first_block, tile.kv_splits), pass.first_step + pass.steps);
    if (pass.first_step > 0 && end_step <= pass.first_step) return;

    keys = op.k;
    values = op.v;
    query_size = op.query_size;
    qv_start = ceil_div(keys.size, kPanelDepth) * kPanelDepth;
    slice_size = op.slice_size;
    first_column = slice * slice_size;
    first_state = state_of(kv_split.index, slice, 0);
    open_row();
    const Sequence sequence = Sequences(op.sequences).at[q_block.batch];
    const uint page_size = op.page_size;
    const Address marks = op.q_block_marks == 0 ? 0 : op.q_block_marks + 16 * Address(tile.q_block) * op.blocks;

    uvec2 visited = uvec2(0);
    for (uint step = pass.first_step; step < end_step; ++step) {
        const uint block = first_block + step * tile.kv_splits;
        uvec4 marked = mark_by_rules(block);
        // Mesa's software driver also makes this read for the step past the end.
        if (marks != 0) marked = WordQuads(marks).at[block < end_block ? block : 0];
        block_mark = marked.z;
        if (block_mark == kEmpty) continue;
        visited += block_mark == kFull ? uvec2(1, 0) : uvec2(0, 1);

        if (thread < kBlockKeys) {
            const uint key = block * kBlockKeys + thread;
            const bool seen = ((thread < 32 ? marked.x : marked.y) >> (thread % 32) & 1u) != 0;
            locate_key(sequence, page_size, key, seen && key >= q_block.first_key && key < q_block.end_key);
        }
        barrier();
        if (thread < 2) quarantined[thread] = 0;
        score_block();
        barrier();
        weigh_block(block, block_mark, sequence.weight_unit);
        barrier();
        sum_values();
        spoil_row(quarantined[0], quarantined[1]);
    }
    store_header();
    barrier();
    store_sums();
    if (thread < 2 && slice == 0 && tile.first_count != kNoCounts) {
        OutWords counts = OutWords(op.counts + 8 * Address(tile.first_count + kv_split.index));
        counts.at[thread] = (pass.first_step > 0 ? counts.at[thread] : 0) + (thread == 0 ? visited.x : visited.y);
    }
}
