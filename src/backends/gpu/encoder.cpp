#include "backends/gpu/encoder.h"

namespace tilewise::gpu {

Encoder::Encoder(const Staging::MakeChunk& make_chunk, Pacing pacing, Traffic& traffic)
    : traffic_(traffic), staging_(make_chunk), bulk_(make_chunk), pacing_(pacing) {}

std::byte* Encoder::add_copy(Copies& copies, Place place, int64_t bytes) {
    if (place.chunk == nullptr) {
        const Place room = staging_.take(bytes);
        place.chunk = room.chunk;
        place.host = room.host;
    }
    copies.add(place, bytes);
    return place.host;
}

void Encoder::start(Recording* recording) {
    submit(recording);
    has_started_ = true;
    started_bulk_ = bulk_.taken();
    traffic_.bytes_copied += uploads_.clear() + downloads_.clear();
}

void Encoder::pace() {
    if (bulk_.taken() >= pacing_.max_bulk_bytes) {
        drain();
        bulk_.clear();
        started_bulk_ = 0;
    } else if (bulk_.taken() - started_bulk_ > pacing_.start_bytes) {
        start();
    }
}

void Encoder::drain() {
    start();
    wait();
}

void Encoder::finish(int64_t batch) {
    const bool may_replay = !has_started_ && batch <= ReplayCache::kMaxTokens;
    start(may_replay ? recordings_.choose(signature(), batch, traffic_, [&] { return record(); }) : nullptr);
    if (uses_host()) wait();
    for (const auto& [from, to] : deliveries_) copy_tensor(from, to);
    for (const auto& read : readers_) read();
    clear();
}

void Encoder::trim() {
    staging_.trim();
    bulk_.trim();
}

void Encoder::clear() {
    has_started_ = false;
    started_bulk_ = 0;
    staging_.clear();
    bulk_.clear();
    uploads_.clear();
    downloads_.clear();
    staged_inputs_.clear();
    deliveries_.clear();
    readers_.clear();
}

}  // namespace tilewise::gpu
