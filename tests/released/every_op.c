/* Prints a result of each op. Every struct ends at a page that cannot be touched, so the program crashes if
 * the library goes past the size that this header gives it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <tilewise/tilewise.h>
#include <unistd.h>

static void* at_a_guard_page(const void* contents, size_t size) {
    const size_t page = sysconf(_SC_PAGESIZE);
    char* pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + page, page, PROT_NONE) != 0) abort();
    return memcpy(pages + page - size, contents, size);
}

#define GUARDED(type, ...) ((type*)at_a_guard_page(&(type){sizeof(type), __VA_ARGS__}, sizeof(type)))

static void check(tilewise_status status) {
    if (status == TILEWISE_OK) return;
    fprintf(stderr, "%s\n", tilewise_last_error());
    exit(1);
}

static tilewise_tensor* dense(tilewise_tensor* tensor) {
    check(tilewise_tensor_set_dense_strides(tensor));
    return tensor;
}

#define TENSOR(values, format, axes, ...)                                              \
    dense(GUARDED(tilewise_tensor, .data = (values), .type = (format), .rank = (axes), \
                  .shape = {__VA_ARGS__}))
#define FLOATS(values, ...) TENSOR(values, TILEWISE_F32, __VA_ARGS__)

static float result[2];

static void print(const char* op, tilewise_status status) {
    check(status);
    printf("%s %g %g\n", op, result[0], result[1]);
}

int main(void) {
    float zeros[2] = {0, 0};
    float x[2] = {1, 7};
    float rows[4] = {3, 5, 2, 4};
    int32_t one = 1;
    tilewise_context* context = NULL;
    check(tilewise_context_create(&context));

    const tilewise_tensor* token = FLOATS(x, 4, 1, 1, 1, 2);
    const tilewise_tensor* cache = FLOATS(rows, 4, 1, 2, 1, 2);
    const tilewise_tensor* out = FLOATS(result, 4, 1, 1, 1, 2);
    const tilewise_sequences* one_key =
        GUARDED(tilewise_sequences, .lengths = TENSOR(&one, TILEWISE_I32, 1, 1));
    print("attention",
          tilewise_attention(context, GUARDED(tilewise_attention_desc, .q = token, .k = cache, .v = cache,
                                              .out = out, .key_sequences = one_key)));
    print("append", tilewise_append(context, GUARDED(tilewise_append_desc, .k = token, .k_cache = out,
                                                     .slot_mapping = TENSOR(zeros, TILEWISE_I32, 2, 1, 1))));

    const tilewise_tensor* parts[] = {token, FLOATS(rows, 4, 1, 1, 1, 2)};
    const tilewise_tensor* lses[] = {FLOATS(zeros, 3, 1, 1, 1), FLOATS(zeros, 3, 1, 1, 1)};
    print("merge", tilewise_merge(context, GUARDED(tilewise_merge_desc, .parts = 2, .partial_outs = parts,
                                                   .partial_lses = lses, .out = out)));

    print("matmul",
          tilewise_matmul(context, GUARDED(tilewise_matmul_desc, .weights = FLOATS(rows, 2, 2, 2),
                                           .x = FLOATS(x, 2, 1, 2), .out = FLOATS(result, 2, 1, 2))));
    print("expert_matmul",
          tilewise_matmul(context, GUARDED(tilewise_matmul_desc, .weights = FLOATS(rows, 3, 2, 2, 1),
                                           .x = FLOATS(x, 3, 1, 1, 1), .out = FLOATS(result, 3, 1, 1, 2),
                                           .experts = TENSOR(&one, TILEWISE_I32, 2, 1, 1))));

    print("rms_norm", tilewise_rms_norm(context, GUARDED(tilewise_rms_norm_desc, .x = token, .out = out)));
    print("add", tilewise_add(context, GUARDED(tilewise_add_desc, .a = token, .b = token, .out = out)));
    print("gate",
          tilewise_gate(context, GUARDED(tilewise_gate_desc, .gate = token, .up = token, .out = out)));

    tilewise_graph* graph = NULL;
    check(tilewise_graph_create(context, &graph));
    tilewise_tensor* doubled = FLOATS(NULL, 4, 1, 1, 1, 2);
    check(tilewise_graph_temporary(graph, doubled));
    check(tilewise_graph_add(graph, GUARDED(tilewise_add_desc, .a = token, .b = token, .out = doubled)));
    check(tilewise_graph_add(graph, GUARDED(tilewise_add_desc, .a = token, .b = doubled, .out = out)));
    print("graph", tilewise_graph_run(graph));
    tilewise_graph_destroy(graph);
    tilewise_context_destroy(context);
    return 0;
}
