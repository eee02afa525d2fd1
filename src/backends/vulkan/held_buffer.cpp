#include "backends/vulkan/held_buffer.h"

#include <bit>
#include <cstring>

#include "backends/vulkan/commands.h"

namespace tilewise::vulkan {
namespace {

// A longer copy goes in pieces, so that no submission is long and little memory is pinned.
constexpr int64_t kPieceBytes = int64_t{64} << 20;

// One piece, through a buffer that the host can reach.
class Copy final : public Event {
public:
    Copy(Gpu& gpu, int64_t bytes) : gpu_(gpu), staged_(gpu, Buffer::Side::host, bytes), commands_(gpu) {}
    ~Copy() override {
        if (!done_) gpu_.wait_idle();
    }

    void write(const Buffer& buffer, int64_t offset, std::span<const std::byte> source) {
        std::memcpy(staged_.mapped(), source.data(), source.size());
        start(staged_, buffer, region(0, offset, std::ssize(source)));
    }

    void read(const Buffer& buffer, int64_t offset, std::span<std::byte> target) {
        target_ = target;
        start(buffer, staged_, region(offset, 0, std::ssize(target)));
    }

    void wait() override {
        if (done_) return;
        gpu_.wait(ticket_);
        done_ = true;
        if (!target_.empty()) std::memcpy(target_.data(), staged_.mapped(), target_.size());
    }

private:
    void start(const Buffer& from, const Buffer& to, const VkBufferCopy& bytes) {
        commands_.clear();
        commands_.begin();
        commands_.barrier();
        commands_.copy(from, to, {&bytes, 1});
        commands_.host_barrier();
        done_ = false;
        ticket_ = commands_.submit();
    }

    Gpu& gpu_;
    Buffer staged_;
    Commands commands_;
    std::span<std::byte> target_;
    Gpu::Ticket ticket_ = 0;
    bool done_ = true;
};

// Two copies take turns, so that the host's part of one piece overlaps the device's part of another.
template <class Byte, class Start>
std::unique_ptr<Event> copy_in_pieces(int64_t offset, std::span<Byte> bytes, Start start) {
    std::unique_ptr<Copy> latest;
    std::unique_ptr<Copy> earlier;
    for (int64_t done = 0; done < std::ssize(bytes); done += kPieceBytes) {
        const int64_t size = std::min(kPieceBytes, std::ssize(bytes) - done);
        std::swap(latest, earlier);
        if (!latest) latest = std::make_unique<Copy>(Gpu::get(), size);
        start(*latest, offset + done, bytes.subspan(done, size));
        if (earlier) earlier->wait();
    }
    return latest ? std::move(latest) : std::make_unique<Event>();
}

}  // namespace

std::byte* HeldBuffer::data() const { return std::bit_cast<std::byte*>(buffer_.address()); }

std::unique_ptr<Event> HeldBuffer::write(int64_t offset, std::span<const std::byte> source) {
    return copy_in_pieces(offset, source,
                          [&](Copy& copy, int64_t at, auto piece) { copy.write(buffer_, at, piece); });
}

std::unique_ptr<Event> HeldBuffer::read(int64_t offset, std::span<std::byte> target) const {
    return copy_in_pieces(offset, target,
                          [&](Copy& copy, int64_t at, auto piece) { copy.read(buffer_, at, piece); });
}

}  // namespace tilewise::vulkan
