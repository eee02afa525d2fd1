#include "api/descriptions.h"
#include "api/guard.h"

namespace tilewise {
namespace {

Setting setting_of(int32_t setting) {
    switch (setting) {
        case TILEWISE_SETTING_DEVICES: return Setting::devices;
        case TILEWISE_SETTING_OPS: return Setting::ops;
        case TILEWISE_SETTING_LOG: return Setting::log;
        case TILEWISE_SETTING_STATS: return Setting::stats;
        case TILEWISE_SETTING_OFFLOAD_MIN_BATCH: return Setting::offload_min_batch;
        default: reject("setting: ", setting, " is not a tilewise_setting");
    }
}

}  // namespace
}  // namespace tilewise

using tilewise::guarded;
using tilewise::reject;
using tilewise::required;
using tilewise::scheduled;
using tilewise::Scheduler;

const char* tilewise_version() { return TILEWISE_VERSION; }

tilewise_status tilewise_tensor_set_dense_strides(tilewise_tensor* tensor) {
    return guarded([&] { tilewise::set_dense_strides(tensor); });
}

tilewise_status tilewise_context_create(tilewise_context** context) {
    return guarded([&] {
        required("context", context) = nullptr;
        *context = new tilewise_context;
    });
}

void tilewise_context_destroy(tilewise_context* context) { delete context; }

tilewise_status tilewise_context_set(tilewise_context* context, int32_t setting, const char* value) {
    return scheduled(context, [&](Scheduler& scheduler) {
        if (value == nullptr) reject("value: must not be null");
        scheduler.set(tilewise::setting_of(setting), value);
    });
}

tilewise_status tilewise_context_set_threads(tilewise_context* context, int32_t threads) {
    return scheduled(context, [&](Scheduler& scheduler) { scheduler.threads().set_count(threads); });
}

tilewise_status tilewise_context_set_batch_hint(tilewise_context* context, int64_t tokens) {
    return scheduled(context, [&](Scheduler& scheduler) { scheduler.set_batch_hint(tokens); });
}

tilewise_status tilewise_context_set_parallel_for(tilewise_context* context,
                                                  tilewise_parallel_for parallel_for, void* pool) {
    return scheduled(context,
                     [&](Scheduler& scheduler) { scheduler.threads().set_runner(parallel_for, pool); });
}
