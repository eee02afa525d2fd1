/* tilewise: attention for LLM inference. docs/c-api.md is the guide to this header.
 *
 * Every description starts with its own size, and a zero field means "off" or "the default". So zero a
 * description, set `struct_size` to its sizeof, and fill in what you need: the program then works with
 * every later release.
 */
#ifndef TILEWISE_TILEWISE_H
#define TILEWISE_TILEWISE_H

#include <stddef.h>
#include <stdint.h>

#ifndef TILEWISE_API
#define TILEWISE_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef enum tilewise_status {
    TILEWISE_OK = 0,
    TILEWISE_INVALID_ARGUMENT = 1, /* The call is wrong. */
    TILEWISE_UNSUPPORTED = 2,      /* The call is right, but no allowed device may run it. */
    TILEWISE_OUT_OF_MEMORY = 3,
    TILEWISE_INTERNAL_ERROR = 4
} tilewise_status;

/* Why this thread's last failed call failed. Valid until its next failure; never null. */
TILEWISE_API const char* tilewise_last_error(void);

/* The release, as "major.minor.patch". */
TILEWISE_API const char* tilewise_version(void);

/* ---- Tensors ---- */

/* The quantized types are ggml's, in blocks of 32 values along the last axis. */
enum tilewise_type {
    TILEWISE_F32 = 1,
    TILEWISE_F16 = 2,
    TILEWISE_BF16 = 3,
    TILEWISE_BOOL = 4, /* One byte; zero is false. */
    TILEWISE_Q8_0 = 5,
    TILEWISE_Q4_0 = 6,
    TILEWISE_Q4_1 = 7,
    TILEWISE_Q5_0 = 8,
    TILEWISE_Q5_1 = 9,
    TILEWISE_IQ4_NL = 10
};

/* A view of the caller's memory, which needs no alignment. Inputs are never written. */
typedef struct tilewise_tensor {
    size_t struct_size;
    void* data;
    int32_t type;       /* A tilewise_type. */
    int32_t rank;       /* How many entries of `shape` and `strides` count, outermost first. */
    int64_t shape[4];   /* In values. */
    int64_t strides[4]; /* In bytes, of any sign. The last one of a quantized type is between blocks. */
} tilewise_tensor;

/* Sets `strides` for a row-major tensor without gaps, from its type, rank and shape. */
TILEWISE_API tilewise_status tilewise_tensor_set_dense_strides(tilewise_tensor* tensor);

/* ---- Contexts ---- */

/* Holds settings and scratch memory. Calls on one context take turns; separate contexts run at once. */
typedef struct tilewise_context tilewise_context;

/* Starts from the TILEWISE_* environment variables, and fails if one has a wrong value. A failure leaves
 * *context null. */
TILEWISE_API tilewise_status tilewise_context_create(tilewise_context** context);

/* Null is allowed. */
TILEWISE_API void tilewise_context_destroy(tilewise_context* context);

enum tilewise_setting {
    TILEWISE_SETTING_DEVICES = 1, /* As TILEWISE_DEVICES. */
    TILEWISE_SETTING_OPS = 2,     /* As TILEWISE_OPS. */
    TILEWISE_SETTING_LOG = 3,     /* As TILEWISE_LOG. */
    TILEWISE_SETTING_STATS = 4    /* As TILEWISE_STATS. There is one file for the whole process. */
};

/* Overrides a variable. `setting` is a tilewise_setting; an empty value restores the default. */
TILEWISE_API tilewise_status tilewise_context_set(tilewise_context* context, int32_t setting,
                                                  const char* value);

/* Zero restores the default, which is OpenMP's. */
TILEWISE_API tilewise_status tilewise_context_set_threads(tilewise_context* context, int32_t threads);

/* Must call task(task_data, i) once for each i in [0, count), on any threads and in any order, and return
 * when all have returned. Tasks never wait for one another. */
typedef void (*tilewise_parallel_for)(void* pool, int32_t count, void (*task)(void* task_data, int32_t i),
                                      void* task_data);

/* Runs the context's work on the caller's pool instead of OpenMP. Null restores OpenMP. */
TILEWISE_API tilewise_status tilewise_context_set_parallel_for(tilewise_context* context,
                                                               tilewise_parallel_for parallel_for,
                                                               void* pool);

/* ---- Attention ---- */

/* Query i stands at position p = i + keys - queries. For query head h and a key j that it may see,
 *
 *     score = cap(scale * q . k) + mask_scales[h] * mask - alibi_slopes[h] * |p - j|
 *
 * and `out` is the sum of `v` weighted by the softmax of the scores. Head h reads KV head
 * h / (heads / kv_heads). A row that sees no key gives zeros. The log-sum-exp counts the sink, so for
 * such a row it is the sink, or -inf without one. The outputs must share no byte with each other or with an
 * input. "Float" below means F32, F16 or BF16.
 */
typedef struct tilewise_attention_desc {
    size_t struct_size;

    const tilewise_tensor* q;   /* (batch, queries, heads, key size), float */
    const tilewise_tensor* k;   /* (batch, keys, kv_heads, key size), float or quantized */
    const tilewise_tensor* v;   /* (batch, keys, kv_heads, value size), float or quantized */
    const tilewise_tensor* out; /* (batch, queries, heads, value size), float */

    /* These may be null. The inputs among them broadcast as in NumPy. */
    const tilewise_tensor* lse;  /* (batch, heads, queries), F32: receives the natural log-sum-exp */
    const tilewise_tensor* mask; /* (batch, heads, queries, keys): float, -inf hides; or BOOL, false hides */
    const tilewise_tensor* mask_scales;  /* (batch, heads), float: ALiBi where the mask holds the distances */
    const tilewise_tensor* alibi_slopes; /* (batch, heads), float */
    const tilewise_tensor* sinks;        /* (batch, heads), float: one more score, whose value is zero */

    float scale;   /* Zero means 1 / sqrt(key size). */
    float softcap; /* If positive, cap(x) = softcap * tanh(x / softcap). */

    /* A key is seen only if the mask and all of these rules allow it. */
    int64_t causal;       /* If 1, j <= p. */
    int64_t window_left;  /* If positive, j > p - window_left: a model's window of W tokens is W. */
    int64_t window_right; /* If positive, j < p + window_right. */
    int64_t chunk;        /* If positive, floor(j / chunk) == floor(p / chunk). */
} tilewise_attention_desc;

/* A call that is refused has written nothing. */
TILEWISE_API tilewise_status tilewise_attention(tilewise_context* context,
                                                const tilewise_attention_desc* desc);

/* Says whether tilewise_attention would take the description. Looks at no `data` pointer. */
TILEWISE_API tilewise_status tilewise_attention_check(tilewise_context* context,
                                                      const tilewise_attention_desc* desc);

#ifdef __cplusplus
}
#endif

#endif
