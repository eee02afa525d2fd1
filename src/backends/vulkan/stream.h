// Gathers the uploads, dispatches and downloads of one or more ops, and runs them.
#pragma once

#include <cstring>

#include "backends/backend.h"
#include "backends/vulkan/pipelines.h"
#include "backends/vulkan/recordings.h"
#include "backends/vulkan/staging.h"
#include "backends/vulkan/tuning.h"

namespace tilewise::vulkan {

// Moving a value through memory takes about as long as this many multiply-adds.
constexpr int64_t kMoveCost = 256;

// For a job's fields, whose numbers the op's checks have bounded.
template <class Number>
constexpr uint32_t word(Number number) {
    return static_cast<uint32_t>(number);
}

// After an exception, a stream is good only for destroying.
class Stream {
public:
    Stream(Gpu& gpu, const Tuning& tuning, Traffic& traffic);
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    ~Stream() { gpu_.wait_idle(); }

    Gpu& gpu() const { return gpu_; }
    const Tuning& tuning() const { return tuning_; }

    // The first lasts until `finish`. The second, for host weights, lasts until the next `pace`.
    Staging& staging() { return staging_; }
    Staging& pieces() { return pieces_; }

    // Room for a table that the host fills before the next submission.
    template <class T>
    std::pair<std::span<T>, Address> table(int64_t count) {
        const Staging::Place place = staging_.take(count * sizeof(T));
        staging_.upload(place, 0, count * sizeof(T));
        return {{reinterpret_cast<T*>(place.host), static_cast<size_t>(count)}, place.address};
    }

    template <class T>
    Address send(const T& job) {
        const auto [room, address] = table<T>(1);
        room[0] = job;
        return address;
    }

    // Every caller gets the same memory, so its dispatches must come after the earlier ones.
    Address scratch(int64_t bytes);

    struct Groups {
        int64_t count;
        double cost;  // of each, in multiply-adds
        int64_t maximum = 0;
    };
    void dispatch(Shader shader, Constants constants, Address job, Groups groups,
                  Order order = Order::after_earlier);

    const LaunchList& launches() const { return list_; }

    // The first comes before all dispatches, and the second after them. The buffer is a HeldBuffer.
    void upload(const Transfer& transfer);
    void download(const Transfer& transfer);

    // Copies a staged result into the caller's memory, once all the work has succeeded.
    void deliver(const Tensor& from, const Tensor& to) { deliveries_.emplace_back(from, to); }

    // Starts the work so far if enough of the pieces has gathered, and waits for it if there is too much.
    void pace();

    // Runs the work so far to its end, and makes the downloads. With a recording, replays that if it fits.
    void drain(Recording* recording = nullptr);

    // Drains and delivers. What was downloaded can be read until the stream is used again.
    void finish(Recording* recording = nullptr);

private:
    void submit(Commands& commands);
    void record_work(Recording* recording);

    Gpu& gpu_;
    Tuning tuning_;
    Traffic& traffic_;
    Staging staging_, pieces_;
    Commands commands_;
    LaunchList list_;
    std::vector<std::unique_ptr<Buffer>> scratch_;  // all but the last are outgrown, but may be in use
    std::vector<std::pair<Tensor, Tensor>> deliveries_;
    Gpu::Ticket last_ticket_ = 0;
};

}  // namespace tilewise::vulkan
