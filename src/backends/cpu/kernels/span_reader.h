// What the two tiles share: a span's queries, and its chunks of keys with the next one always known.
#pragma once

#include "backends/cpu/kernels/prefetcher.h"
#include "backends/cpu/kernels/quarantine.h"
#include "backends/cpu/kernels/score_rules.h"

namespace tilewise::cpu::TILEWISE_ISA {

class SpanReader {
public:
    SpanReader(const SpanJob& job, Arena& arena, int chunk_keys)
        : rules(job, arena),
          quarantine(job, arena),
          key_panel(arena, job.op.k, score_size(job.op), chunk_keys),
          value_panel(arena, job.op.v, job.op.value_size(), chunk_keys),
          job_(job),
          scale_(job.op.score_scale()),
          chunk_keys_(chunk_keys),
          walker_(job, arena),
          chunks_{KeyChunk(arena, job.tile().tokens), KeyChunk(arena, job.tile().tokens)} {}

    // Writes a row's scaled query, padded with zeros to a multiple of kRowPadding.
    void read_query(RowIndex row, float* values) const {
        const Attention& op = job_.op;
        values = read_scaled(op.q, row, op.product_descale(row), values);
        if (op.qv) read_scaled(*op.qv, row, op.value_descale(row), values);
    }

    // Calls step(chunk, the next chunk) for each chunk. After the last, the next one is empty.
    template <class Step>
    void for_each_chunk(Step step) {
        rules.start();
        quarantine.start();
        key_panel.clear_padding();
        value_panel.clear_padding();
        walker_.start();
        walker_.next(chunk_keys_, chunks_[0]);
        for (size_t now = 0; chunks_[now].count > 0; now ^= 1) {
            walker_.next(chunk_keys_, chunks_[now ^ 1]);
            rules.enter(chunks_[now]);
            step(chunks_[now], chunks_[now ^ 1]);
        }
    }

    ScoreRules rules;
    Quarantine quarantine;
    Panel key_panel;
    Panel value_panel;

private:
    float* read_scaled(const Tensor& tensor, RowIndex row, double descale, float* values) const {
        const int64_t size = tensor.shape[3];
        const int64_t padded = round_up(size, kRowPadding);
        const auto factor = static_cast<float>(scale_ * descale);
        const Widener widen(tensor);
        widen(job_.op.query_row(tensor, row), size, values);
        std::fill(values + size, values + padded, 0.0F);
        for (int64_t i = 0; i < padded; i += kLanes) store(values + i, load(values + i) * factor);
        return values + padded;
    }

    const SpanJob& job_;
    double scale_;
    int chunk_keys_;
    KeyWalker walker_;
    std::array<KeyChunk, 2> chunks_;
};

}  // namespace tilewise::cpu::TILEWISE_ISA
