/* Preloaded into llama-batched-bench, to time single steps at any depth. It takes over at the program's
 * warm-up, so the model and the context are set up as in a real run. Then, for each line
 *
 *     DEPTH TOKENS STEPS PERIOD
 *
 * on standard input, it brings the cache to DEPTH without computing, and runs STEPS steps of TOKENS random
 * tokens. It answers with a line of JSON, which gives for each step its seconds and those of layers 1 to
 * PERIOD. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { kMicroBatch = 512, kMostLayers = 512, kNameSize = 64 };

/* llama.cpp's llama_batch. */
typedef struct {
    int32_t count;
    const int32_t* tokens;
    const void* defaulted[4];
    const int8_t* outputs;
} Batch;

/* Weak, because the launcher gets this library too, and has no llama.cpp. */
#define FROM_HOST __attribute__((weak))
FROM_HOST void llama_synchronize(void* context);
FROM_HOST void* llama_get_model(void* context);
FROM_HOST void* llama_get_memory(void* context);
FROM_HOST void* llama_model_get_vocab(void* model);
FROM_HOST int32_t llama_vocab_n_tokens(void* vocabulary);
FROM_HOST void llama_memory_clear(void* memory, bool data);
FROM_HOST void* ggml_graph_get_tensor(void* graph, const char* name);
FROM_HOST const char* ggml_get_name(void* tensor);
FROM_HOST void* ggml_get_data(void* tensor);
FROM_HOST size_t ggml_nbytes(void* tensor);
FROM_HOST void ggml_backend_sched_set_eval_callback(void* scheduler, bool (*callback)(void*, bool, void*),
                                                    void* data);

static enum { kPassing, kScrambling, kSkipping, kTiming } phase = kPassing;

/* The tensors that end layer 0 and layer PERIOD, and when each was ready. */
static struct {
    char name[kNameSize];
    double time;
} marks[2];

static void require(int holds, const char* complaint) {
    if (holds != 0) return;
    fprintf(stderr, "step timer: %s\n", complaint);
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static uint32_t random_bits(void) {
    static uint64_t state;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state >> 32;
}

/* Skipped tokens would leave zeros in the cache, on which a kernel could be quicker than on real data. */
static void scramble_cache(void* graph) {
    int found = 0;
    for (int index = 0; index < 2 * kMostLayers; ++index) {
        char name[kNameSize];
        snprintf(name, sizeof name, "cache_%c_l%d", "kv"[index % 2], index / 2);
        void* tensor = ggml_graph_get_tensor(graph, name);
        if (tensor == NULL) continue;
        ++found;
        uint16_t* halves = ggml_get_data(tensor);
        const size_t count = ggml_nbytes(tensor) / sizeof *halves;
        /* Either sign, and a size of 0.5 to 2. */
        for (size_t at = 0; at < count; ++at) halves[at] = 0x3800 | (random_bits() & 0x87ff);
    }
    require(found > 0, "the graph has no KV cache that it knows; use --whole-prompts");
}

static bool note_mark(void* tensor, bool only_asking, void* unused) {
    (void)unused;
    for (int index = 0; index < 2; ++index) {
        if (strcmp(ggml_get_name(tensor), marks[index].name) != 0) continue;
        if (!only_asking) marks[index].time = now();
        return true;
    }
    return false;
}

int ggml_backend_sched_graph_compute_async(void* scheduler, void* graph) {
    static int (*compute)(void*, void*);
    if (compute == NULL) compute = (int (*)(void*, void*))dlsym(RTLD_NEXT, __func__);
    if (phase == kScrambling) scramble_cache(graph);
    if (phase == kScrambling || phase == kSkipping) {
        phase = kSkipping;
        return 0;
    }
    if (phase == kTiming) ggml_backend_sched_set_eval_callback(scheduler, note_mark, NULL);
    return compute(scheduler, graph);
}

static int32_t real_decode(void* context, Batch batch) {
    static int32_t (*decode)(void*, Batch);
    if (decode == NULL) decode = (int32_t(*)(void*, Batch))dlsym(RTLD_NEXT, "llama_decode");
    return decode(context, batch);
}

/* Returns the seconds that it took. */
static double step(void* context, int count, int with_logits) {
    const uint32_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
    int32_t tokens[kMicroBatch];
    int8_t outputs[kMicroBatch] = {0};
    for (int index = 0; index < count; ++index) tokens[index] = (int32_t)(random_bits() % vocabulary);
    outputs[count - 1] = (int8_t)with_logits;
    const double start = now();
    const Batch batch = {.count = count, .tokens = tokens, .outputs = outputs};
    require(real_decode(context, batch) == 0, "llama_decode failed");
    llama_synchronize(context);
    return now() - start;
}

/* A windowed cache cannot be wound back. It is refilled in a real prompt's steps, to end up laid out alike.
 */
static void skip(void* context, int from, int to) {
    phase = kSkipping;
    if (from > to) {
        llama_memory_clear(llama_get_memory(context), false);
        from = 0;
    }
    while (from < to) {
        const int to_boundary = kMicroBatch - from % kMicroBatch;
        const int count = to - from < to_boundary ? to - from : to_boundary;
        step(context, count, 0);
        from += count;
    }
}

static void time_steps(void* context, int depth, int tokens, int steps, int period) {
    phase = period > 0 ? kTiming : kPassing;
    snprintf(marks[0].name, kNameSize, "l_out-0");
    snprintf(marks[1].name, kNameSize, "l_out-%d", period);
    printf("[");
    for (int index = 0; index < steps; ++index) {
        marks[0].time = marks[1].time = 0;
        /* A prompt needs logits once, so only its first micro-batch pays for them. */
        const double seconds = step(context, tokens, tokens == 1 || depth == 0);
        require(period == 0 || (marks[0].time > 0 && marks[1].time > marks[0].time),
                "the graph does not name its layers' ends; use --all-layers");
        printf("%s[%.9f, %.9f]", index > 0 ? ", " : "", seconds, marks[1].time - marks[0].time);
    }
    puts("]");
}

static int next_number(char** text) { return (int)strtol(*text, text, 10); }

int32_t llama_decode(void* context, Batch warm_up) {
    (void)warm_up;
    phase = kScrambling;
    step(context, 1, 0);
    require(phase == kSkipping, "this llama.cpp's computing cannot be skipped; use --whole-prompts");
    int cached = 1;
    char line[128];
    while (fgets(line, sizeof line, stdin) != NULL) {
        char* rest = line;
        const int depth = next_number(&rest);
        const int tokens = next_number(&rest);
        const int steps = next_number(&rest);
        const int period = next_number(&rest);
        require(depth >= 0 && tokens >= 1 && tokens <= kMicroBatch && steps >= 0 && period >= 0,
                "expected DEPTH TOKENS STEPS PERIOD, with 1 to 512 tokens");
        skip(context, cached, depth);
        time_steps(context, depth, tokens, steps, period);
        fflush(stdout);
        cached = depth + tokens * steps;
    }
    return 0;
}
