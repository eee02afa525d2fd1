#include "api/descriptions.h"
#include "api/guard.h"

struct tilewise_plan {
    tilewise_context* context;
    tilewise::HeldPlan held;
};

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

template <class Read, class Description>
tilewise_status run_one(tilewise_context* context, Read read, const Description* desc) {
    return scheduled(context, [&](Scheduler& scheduler) {
        const auto op = read(desc);
        scheduler.run(&op);
    });
}

}  // namespace
}  // namespace tilewise

using tilewise::guarded;
using tilewise::reject;
using tilewise::required;
using tilewise::scheduled;
using tilewise::Scheduler;
using tilewise::with_scheduler;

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

tilewise_status tilewise_attention(tilewise_context* context, const tilewise_attention_desc* desc) {
    return tilewise::run_one(context, tilewise::read_whole_attention, desc);
}

tilewise_status tilewise_attention_check(tilewise_context* context, const tilewise_attention_desc* desc) {
    return scheduled(context, [&](Scheduler& scheduler) {
        const tilewise::Attention op = tilewise::read_attention(desc);
        scheduler.place(&op);
    });
}

tilewise_status tilewise_plan_create(tilewise_context* context, const tilewise_attention_desc* desc,
                                     int64_t most_keys, tilewise_plan** plan) {
    return guarded([&] {
        required("plan", plan) = nullptr;
        with_scheduler(context, [&](Scheduler& scheduler) {
            *plan =
                new tilewise_plan{context, scheduler.plan_ahead(tilewise::read_attention(desc), most_keys)};
        });
    });
}

void tilewise_plan_destroy(tilewise_plan* plan) { delete plan; }

size_t tilewise_plan_workspace_size(const tilewise_plan* plan) {
    return plan != nullptr ? plan->held.workspace_bytes() : 0;
}

tilewise_status tilewise_plan_run(tilewise_plan* plan, const tilewise_attention_desc* desc, void* workspace,
                                  size_t workspace_size) {
    return guarded([&] {
        with_scheduler(required("plan", plan).context, [&](Scheduler& scheduler) {
            scheduler.run(plan->held, tilewise::read_attention(desc), static_cast<std::byte*>(workspace),
                          workspace_size);
        });
    });
}

tilewise_status tilewise_append(tilewise_context* context, const tilewise_append_desc* desc) {
    return tilewise::run_one(context, tilewise::read_append, desc);
}

tilewise_status tilewise_merge(tilewise_context* context, const tilewise_merge_desc* desc) {
    return tilewise::run_one(context, tilewise::read_merge, desc);
}

tilewise_status tilewise_matmul(tilewise_context* context, const tilewise_matmul_desc* desc) {
    return tilewise::run_one(context, tilewise::read_matmul, desc);
}

tilewise_status tilewise_rms_norm(tilewise_context* context, const tilewise_rms_norm_desc* desc) {
    return tilewise::run_one(context, tilewise::read_rms_norm, desc);
}

tilewise_status tilewise_add(tilewise_context* context, const tilewise_add_desc* desc) {
    return tilewise::run_one(context, tilewise::read_add, desc);
}

tilewise_status tilewise_gate(tilewise_context* context, const tilewise_gate_desc* desc) {
    return tilewise::run_one(context, tilewise::read_gate, desc);
}
