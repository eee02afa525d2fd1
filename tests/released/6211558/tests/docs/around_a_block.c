/* Gives one of the manual's C blocks the names that it takes for granted, and prints the error of any call
 * that failed. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilewise/tilewise.h>

enum { kSize = 32 };

static tilewise_tensor ones(int rank, int64_t rows) {
    static float memory[8][kSize * kSize];
    static int used = 0;
    tilewise_tensor tensor = {sizeof tensor, memory[used], TILEWISE_F32, rank, {1, 1, 1, 1}};
    for (int i = 0; i < kSize * kSize; ++i) memory[used][i] = 1;
    ++used;
    tensor.shape[rank - 2] = rows;
    tensor.shape[rank - 1] = kSize;
    tilewise_tensor_set_dense_strides(&tensor);
    return tensor;
}

tilewise_context* context;
int layers = 2, steps = 3, tokens = 1;
tilewise_tensor q, out, k_caches[2], v_caches[2], x, normed, weights, y;
tilewise_attention_desc desc = {sizeof desc, &q, k_caches, v_caches, &out};
tilewise_rms_norm_desc norm = {sizeof norm, &x, NULL, &normed};
tilewise_matmul_desc product = {sizeof product, &weights, &normed, &y};
float values[kSize * kSize];
size_t size = sizeof values;
void *device_pointer, *stream;

static void run_block(void) {
#if __has_include("block.h")
#include "block.h"
#endif
}

int main(void) {
    tilewise_context_create(&context);
    q = k_caches[0] = k_caches[1] = v_caches[0] = v_caches[1] = ones(4, 1);
    out = ones(4, 1);
    x = normed = ones(2, 1);
    y = ones(2, 1);
    weights = ones(2, kSize);
    const char* devices = getenv("TILEWISE_DEVICES");
    tilewise_buffer* on_gpu = NULL;
    if (devices != NULL && strcmp(devices, "cuda") == 0)
        tilewise_buffer_create(context, TILEWISE_DEVICE_CUDA, size, &on_gpu);
    device_pointer = tilewise_buffer_data(on_gpu);
    run_block();
    fputs(tilewise_last_error(), stdout);
    return 0;
}
