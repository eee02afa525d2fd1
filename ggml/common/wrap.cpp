#include "common/wrap.h"

#include <mutex>
#include <unordered_map>
#include <utility>

#include "common/guest.h"
#include "common/host.h"

namespace tilewise::ggml {
namespace {

// With it, ggml's tests ask a CPU back end for its plain reference kernels.
constexpr std::string_view kUseReference = "ggml_backend_cpu_set_use_ref";

struct WrappedBackend {
    explicit WrappedBackend(const Policy& policy) : guest(policy) {}

    Guest guest;
    void* compute = nullptr;
    void (*free)(Backend*) = nullptr;
    bool is_reference = false;
};

struct Wrapping {
    const Dialect& dialect;
    Policy policy;
    Registry registry;  // both as the host had them
    Device device;
    std::atomic<int64_t> questions{0};
    std::mutex mutex;
    std::unordered_map<Backend*, WrappedBackend> backends;

    WrappedBackend* find(Backend* backend) {
        const std::lock_guard lock(mutex);
        const auto found = backends.find(backend);
        return found != backends.end() ? &found->second : nullptr;
    }
};

// Never destroyed, since a host may compute while it exits.
Wrapping* wrapping = nullptr;

// graph_compute is the last entry that the CPU fills in before the pointer to its device.
void*& compute_entry(Backend* backend, Device* device) {
    constexpr int kMaxEntries = 32;
    auto** entries = reinterpret_cast<void**>(backend);
    void** entry = std::find(entries, entries + kMaxEntries, device);
    require(entry != entries + kMaxEntries, "its back end's table differs");
    while (*--entry == nullptr) {
    }
    return *entry;
}

void free_backend(Backend* backend) {
    WrappedBackend& wrapped = *wrapping->find(backend);
    const auto hosts_free = wrapped.free;
    guarded(0, [&] { return wrapped.guest.say_farewell(), 0; });
    {
        const std::lock_guard lock(wrapping->mutex);
        wrapping->backends.erase(backend);
    }
    hosts_free(backend);
}

Backend* start_backend(Device* device, const char* parameters) {
    Backend* backend = wrapping->device.start_backend(device, parameters);
    if (backend == nullptr) return nullptr;
    return guarded(backend, [&] {
        void*& compute = compute_entry(backend, device);
        const std::lock_guard lock(wrapping->mutex);
        WrappedBackend& wrapped = wrapping->backends.try_emplace(backend, wrapping->policy).first->second;
        wrapped.compute = std::exchange(compute, wrapping->dialect.compute_hook());
        wrapped.free = std::exchange(backend->free, free_backend);
        // A host with a GPU has sized its use of it, and has chosen what stays on the CPU.
        if (wrapping->dialect.has_gpu()) wrapped.guest.yield_gpus();
        return backend;
    });
}

bool supports_op(Device* device, const Node* node) {
    wrapping->questions.fetch_add(1, std::memory_order_relaxed);
    return wrapping->device.supports_op(device, node) && !guarded(false, [&] {
               return wrapping->policy.claims_from_repacking(device, *node) &&
                      !wrapping->dialect.is_wanted_elsewhere(*node);
           });
}

void use_reference(Backend* backend, bool is_reference) {
    if (WrappedBackend* wrapped = wrapping->find(backend)) wrapped->is_reference = is_reference;
    void* original = wrapping->registry.procedure(&wrapping->registry, std::string(kUseReference).c_str());
    reinterpret_cast<decltype(&use_reference)>(original)(backend, is_reference);
}

void* find_procedure(Registry* registry, const char* name) {
    if (std::string_view(name) == kHintFunction) return reinterpret_cast<void*>(set_programs_hint);
    void* original = wrapping->registry.procedure(registry, name);
    return original != nullptr && name == kUseReference ? reinterpret_cast<void*>(use_reference) : original;
}

}  // namespace

void wrap_cpu(const Dialect& dialect, Registry* cpu, const Policy& policy) {
    Device* device = host().backend_reg_dev_get(cpu, 0);
    wrapping = new Wrapping{dialect, policy, *cpu, *device};
    cpu->procedure = find_procedure;
    device->start_backend = start_backend;
    device->supports_op = supports_op;
}

void (*hint_function_of(Registry* cpu))(int64_t) {
    return reinterpret_cast<void (*)(int64_t)>(host().backend_reg_get_proc_address(cpu, kHintFunction));
}

Status compute_with_guest(Backend* backend, Graph* split, int64_t hosts_hint,
                          const std::function<Status(void*)>& call_original) noexcept {
    return guarded(Status::failed, [&] {
        WrappedBackend& wrapped = *wrapping->find(backend);
        const auto run_on_cpu = [&] { return call_original(wrapped.compute); };
        return wrapped.is_reference ? run_on_cpu() : wrapped.guest.compute(split, hosts_hint, run_on_cpu);
    });
}

void check_tables(Registry* cpu, Backend* unwrapped) {
    Device* device = host().backend_reg_dev_get(cpu, 0);
    const auto is_cpus = [&](auto entry) {
        return library_holding(reinterpret_cast<void*>(entry)) == library_holding(cpu);
    };
    require(is_cpus(cpu->procedure), "its registry's table differs");
    require(is_cpus(device->start_backend) && is_cpus(device->supports_op), "its device's table differs");
    require(is_cpus(unwrapped->free) && is_cpus(compute_entry(unwrapped, device)),
            "its back end's table differs");
}

int64_t questions_about_ops() { return wrapping->questions; }

}  // namespace tilewise::ggml
