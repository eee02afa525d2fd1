/* A stand-in for a host's ggml: enough to load a plugin, and too little to be probed. With MOCK_CRASH, it has
 * every function that the probe calls, and the first one that is called faults. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static size_t backends = 0;

const char* ggml_version(void) { return getenv("MOCK_VERSION") != NULL ? getenv("MOCK_VERSION") : "0.12.0"; }
size_t ggml_backend_reg_count(void) { return backends; }

void ggml_backend_load_all(void) {
    puts("loaded own backends");
    ++backends;
}

#ifndef MOCK_STATIC
void* ggml_backend_load(const char* path) {
    void* (*init)(void) = (void* (*)(void))dlsym(dlopen(path, RTLD_NOW), "ggml_backend_init");
    void* registry = init();
    if (registry != NULL) puts("loaded plugin");
    return registry;
}
#endif

#define FAULTS(name) \
    void ggml_##name(void) { raise(SIGSEGV); }

FAULTS(op_name)
FAULTS(type_name)
FAULTS(graph_n_nodes)
FAULTS(graph_nodes)
FAULTS(backend_cpu_buffer_type)
FAULTS(backend_buft_is_host)

#ifdef MOCK_CRASH
FAULTS(log_set)
FAULTS(backend_reg_dev_get)
FAULTS(backend_reg_get_proc_address)
FAULTS(backend_dev_by_type)
FAULTS(backend_dev_backend_reg)
FAULTS(backend_dev_get_props)
FAULTS(backend_dev_init)
FAULTS(backend_get_device)
FAULTS(backend_free)
FAULTS(backend_alloc_ctx_tensors)
FAULTS(backend_tensor_set)
FAULTS(backend_tensor_get)
FAULTS(backend_graph_compute)
FAULTS(backend_sched_new)
FAULTS(backend_sched_graph_compute)
FAULTS(init)
FAULTS(new_tensor_4d)
FAULTS(nelements)
FAULTS(flash_attn_ext)
FAULTS(flash_attn_ext_add_sinks)
FAULTS(new_graph)
FAULTS(build_forward_expand)
#endif
