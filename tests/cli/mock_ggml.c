/* A stand-in for a host's ggml: enough to load a plugin, and too little to be served. With MOCK_CRASH, it has
 * every function that the plugin looks for, and faults in the probe. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static size_t backends = 0;

const char* ggml_version(void) {
    if (backends > 100) puts("GGML_ASSERT failed"); /* the text by which a linked-in ggml is known */
    return "2.0.0";
}

size_t ggml_backend_reg_count(void) { return backends; }

#ifndef MOCK_STATIC
void* ggml_backend_load(const char* path) {
    void* (*init)(void) = (void* (*)(void))dlsym(dlopen(path, RTLD_NOW), "ggml_backend_init");
    void* registry = init();
    if (registry != NULL) puts("loaded plugin");
    return registry;
}
#endif

void ggml_backend_load_all(void) {
    puts("loaded own backends");
    ++backends;
#ifndef MOCK_STATIC
    const char* path = getenv("GGML_BACKEND_PATH");
    if (path != NULL) ggml_backend_load(path);
#endif
}

#ifdef MOCK_CRASH
void* ggml_backend_dev_by_type(int type) { return type == 0 ? &backends : NULL; }
void* ggml_backend_dev_backend_reg(void* device) { return device; }
void* ggml_backend_reg_get_proc_address(void) { return NULL; }

#define FAULTS(name) \
    void ggml_##name(void) { raise(SIGSEGV); }

FAULTS(op_name)
FAULTS(type_name)
FAULTS(init)
FAULTS(free)
FAULTS(custom_4d)
FAULTS(graph_n_nodes)
FAULTS(graph_nodes)
FAULTS(backend_buffer_is_host)
FAULTS(backend_buffer_get_usage)
FAULTS(backend_buffer_get_type)
FAULTS(backend_buft_get_device)
FAULTS(backend_reg_dev_get)
FAULTS(backend_dev_count)
FAULTS(backend_dev_get)
FAULTS(backend_dev_type)
FAULTS(backend_dev_supports_op)
FAULTS(backend_dev_offload_op)
FAULTS(log_set)
FAULTS(backend_dev_init)
FAULTS(backend_free)
FAULTS(backend_cpu_buffer_type)
FAULTS(backend_alloc_ctx_tensors_from_buft)
FAULTS(backend_tensor_set)
FAULTS(backend_graph_compute)
FAULTS(new_tensor_4d)
FAULTS(nelements)
FAULTS(quantize_chunk)
FAULTS(mul_mat)
FAULTS(mul_mat_id)
FAULTS(new_graph)
FAULTS(build_forward_expand)
FAULTS(flash_attn_ext)
FAULTS(flash_attn_ext_add_sinks)
#endif
