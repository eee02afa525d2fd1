#include "product_policy.h"

#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "backends/cpu/kernel_set.h"
#include "core/error.h"
#include "host.h"
#include "product_node.h"
#include "race.h"
#include "schedule/devices.h"
#include "tables.h"
#include "weight_buffers.h"

namespace tilewise::ggml {
namespace {

// Below this, leaving ggml's CPU backend costs more than a faster kernel gains, unless ggml's own has been
// denied its repacked layout.
constexpr int64_t kLeastWeightsForOneToken = 1'000'000;

// ggml offloads a product to a GPU only if its own CPU backend would have run it.
bool host_has_gpu() {
    return weights_api().backend_dev_by_type(DeviceType::gpu) != nullptr ||
           weights_api().backend_dev_by_type(DeviceType::integrated_gpu) != nullptr;
}

// What the host's CPU backend was built for.
bool ggml_has(std::string_view name) {
    struct Feature {
        const char* name;
        const char* value;
    };
    const WeightsApi& api = weights_api();
    Device* cpu = api.backend_dev_by_type(DeviceType::cpu);
    if (cpu == nullptr) return false;
    Registry* registry = api.backend_dev_backend_reg(cpu);
    void* list = api.backend_reg_get_proc_address(registry, "ggml_backend_get_features");
    if (list == nullptr) return false;
    for (const Feature* feature = reinterpret_cast<Feature* (*)(Registry*)>(list)(registry);
         feature->name != nullptr; ++feature) {
        if (feature->name == name) return true;
    }
    return false;
}

// Against ggml's, with whole models.
bool has_been_timed() {
    const std::string_view ours = cpu::best_kernels().name;
    if (ours == "avx512_bf16") return ggml_has("AVX2") && !ggml_has("AMX_INT8");
    return ours == "avx2" && ggml_has("AVX2") && !ggml_has("AVX_VNNI");
}

// One that comes first, such as BLAS, would get the products of any weights that are not repacked.
bool another_accelerator_takes(const Node& node) {
    const WeightsApi& api = weights_api();
    for (size_t index = 0; index < api.backend_dev_count(); ++index) {
        Device* device = api.backend_dev_get(index);
        if (api.backend_dev_name(device) == std::string_view(kPluginName)) break;
        if (api.backend_dev_type(device) == DeviceType::accelerator &&
            api.backend_dev_supports_op(device, &node))
            return true;
    }
    return false;
}

// The host asks about every node of every graph, so the answers are kept until it gains a device.
class Verdicts {
public:
    bool allow(const Settings& settings, Op op, int32_t type) {
        const std::lock_guard lock(mutex_);
        const size_t devices = weights_api().backend_dev_count();
        if (std::exchange(devices_, devices) != devices) allowed_.clear();
        const auto [verdict, is_new] = allowed_.try_emplace({op, type}, false);
        if (is_new) verdict->second = may_take_products(settings, op) && is_faster(settings, type);
        return verdict->second;
    }

    void note_kept_from_repacking(int32_t type) {
        const std::lock_guard lock(mutex_);
        kept_from_repacking_.insert(type);
    }

    bool was_kept_from_repacking(int32_t type) {
        const std::lock_guard lock(mutex_);
        return kept_from_repacking_.contains(type);
    }

private:
    bool is_faster(const Settings& settings, int32_t type) {
        // Whoever allows only a GPU has asked for it, fast or not.
        if (has_been_timed() || !settings.allows(tilewise::Device::cpu)) return true;
        const auto [won, is_new] = races_.try_emplace(type, false);
        if (is_new) {
            won->second = wins_race(type);
            settings.log(LogLevel::info, text(host().type_name(type), " products: ",
                                              won->second ? "tilewise" : "ggml", " won the race"));
        }
        return won->second;
    }

    std::mutex mutex_;
    size_t devices_ = 0;
    std::map<std::pair<Op, int32_t>, bool> allowed_;
    std::map<int32_t, bool> races_;
    std::set<int32_t> kept_from_repacking_;
};

}  // namespace

// Without OpenMP, ggml's own workers would spin against ours at every change of back end.
bool may_take_products(const Settings& settings, Op op) {
    return may_run(settings, op) && !host_has_gpu() && ggml_has("OPENMP");
}

bool takes_product(const Settings& settings, Op op, const Node& node) {
    static auto* const verdicts = new Verdicts;  // never destroyed, since a host may ask while it exits
    const ProductNode product(node, op == Op::expert_matmul);
    if (!product.suits_plugin()) return false;
    const Node& weights = *node.sources[0];
    if (weights.buffer != nullptr &&
        !host().is_host_memory(weights_api().backend_buffer_get_type(weights.buffer)))
        return false;
    if (is_being_loaded(node)) {
        // Other weights stay in the CPU's buffer type, where tied embeddings share one copy.
        if (repacker_of(node) == nullptr || another_accelerator_takes(node)) return false;
        if (!verdicts->allow(settings, op, weights.type)) return false;
        verdicts->note_kept_from_repacking(weights.type);
        return true;
    }
    const bool small = op == Op::matmul && product.desc().x->shape[0] == 1 &&
                       weights.lengths[0] * weights.lengths[1] < kLeastWeightsForOneToken;
    return (!small || verdicts->was_kept_from_repacking(weights.type)) &&
           verdicts->allow(settings, op, weights.type);
}

}  // namespace tilewise::ggml
