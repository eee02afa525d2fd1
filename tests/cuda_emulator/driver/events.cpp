// An event takes the host's time when its stream reaches it, which says nothing of a GPU's speed.
#include <chrono>
#include <memory>
#include <optional>

#include "cuda_emulator/driver/streams.h"

namespace tilewise::cuda::emulator {
namespace {

using Clock = std::chrono::steady_clock;

// Null until the event is recorded, and then empty until it is reached.
using Stamp = std::shared_ptr<std::optional<Clock::time_point>>;

auto& events = *new std::map<CUevent, Stamp>;

Clock::time_point time_of(CUevent event) {
    const Stamp& stamp = look_up(events, event);
    require(stamp != nullptr, CUDA_ERROR_INVALID_HANDLE);
    require(stamp->has_value(), CUDA_ERROR_NOT_READY);
    return **stamp;
}

}  // namespace
}  // namespace tilewise::cuda::emulator

using namespace tilewise::cuda::emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuEventCreate(CUevent* event, unsigned flags) {
    return call(Needs::sound_context, [&] {
        require(flags == CU_EVENT_DEFAULT, CUDA_ERROR_NOT_SUPPORTED);
        *event = new_handle<CUevent>();
        events[*event] = nullptr;
    });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    return call(Needs::sound_context, [&] {
        Stamp& stamp = look_up(events, event);
        refuse_if_capturing(stream);
        stamp = std::make_shared<Stamp::element_type>();
        submit(stream, [stamp] { *stamp = Clock::now(); });
    });
}

CUresult cuEventQuery(CUevent event) {
    return call(Needs::sound_context, [&] {
        const Stamp& stamp = look_up(events, event);
        require(stamp == nullptr || stamp->has_value(), CUDA_ERROR_NOT_READY);
    });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
    return call(Needs::sound_context, [&] {
        *milliseconds = std::chrono::duration<float, std::milli>(time_of(end) - time_of(start)).count();
    });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
