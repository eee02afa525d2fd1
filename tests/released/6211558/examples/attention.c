/* Causal attention over three tokens. With Q = 0, each gives the mean of the values that it sees. */
#include <stdio.h>
#include <tilewise/tilewise.h>

/* (batch, tokens, heads, head size) */
static tilewise_tensor view(float* data) {
    tilewise_tensor tensor = {
        .struct_size = sizeof tensor, .type = TILEWISE_F32, .rank = 4, .shape = {1, 3, 1, 2}};
    tensor.data = data;
    tilewise_tensor_set_dense_strides(&tensor);
    return tensor;
}

int main(void) {
    float zeros[6] = {0};
    float values[6] = {1, 1, 3, 3, 8, 8};
    float result[6];
    const tilewise_tensor q = view(zeros);
    const tilewise_tensor v = view(values);
    const tilewise_tensor out = view(result);
    const tilewise_attention_desc desc = {
        .struct_size = sizeof desc, .q = &q, .k = &q, .v = &v, .out = &out, .causal = 1};

    tilewise_context* context = NULL;
    tilewise_status status = tilewise_context_create(&context);
    if (status == TILEWISE_OK) status = tilewise_attention(context, &desc);
    tilewise_context_destroy(context);
    if (status != TILEWISE_OK) {
        fprintf(stderr, "%s\n", tilewise_last_error());
        return 1;
    }
    printf("%g %g %g\n", result[0], result[2], result[4]); /* 1 2 4 */
    return 0;
}
