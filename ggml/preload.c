/* Preloaded by `tilewise run`: registers the plugin before main, since most llama.cpp programs ignore
 * GGML_BACKEND_PATH. It is a library of its own, needing only libc, because preloading the plugin would bring
 * in the system's libstdc++ and OpenMP ahead of the newer ones that a host may ship. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "launch.h"

static int score_of(const char* plugin) {
    void* library = dlopen(plugin, RTLD_NOW | RTLD_LOCAL);
    int (*score)(void) = library != NULL ? (int (*)(void))dlsym(library, "ggml_backend_score") : NULL;
    if (score != NULL) return score();
    fprintf(stderr, "tilewise: the plugin cannot be loaded into this program: %s\n", dlerror());
    return kScoreOff;
}

/* llama.cpp's default, auto, turns flash attention off as soon as a plugin claims it. */
static void turn_on_flash_attention(void) {
    const char* mode = getenv(LAUNCH_FLASH_ATTENTION_VARIABLE);
    if (mode == NULL || strcmp(mode, "auto") == 0 || strcmp(mode, "-1") == 0) {
        setenv(LAUNCH_FLASH_ATTENTION_VARIABLE, "on", 1);
    }
}

/* With ggml 1.0, llama.cpp gathers a unified cache's cells in an op that the plugin leaves to ggml. Marking
 * skips the same cells, so the plain op is the faster one here; a GPU is left its choice. */
static void turn_off_cell_lists(void) {
    enum { kGpu = 1, kIntegratedGpu = 2 };
    void* (*device_of)(int) = (void* (*)(int))dlsym(RTLD_DEFAULT, "ggml_backend_dev_by_type");
    if (device_of != NULL && device_of(kGpu) == NULL && device_of(kIntegratedGpu) == NULL) {
        setenv("LLAMA_KV_ROWS_DISABLE", "1", 0);
    }
}

static int has_ggml(void) {
    return dlsym(RTLD_DEFAULT, "ggml_backend_reg_count") != NULL &&
           dlsym(RTLD_DEFAULT, "ggml_backend_load_all") != NULL &&
           dlsym(RTLD_DEFAULT, "ggml_backend_load") != NULL;
}

/* Returns a LaunchScore. The Python package calls this too. */
int tilewise_register_plugin(const char* plugin) {
    const int score = has_ggml() ? score_of(plugin) : kScoreOff;
    if (score == kScoreOff) return kScoreOff;
    size_t (*backend_count)(void) = (size_t(*)(void))dlsym(RTLD_DEFAULT, "ggml_backend_reg_count");
    void (*load_all)(void) = (void (*)(void))dlsym(RTLD_DEFAULT, "ggml_backend_load_all");
    void* (*load)(const char*) = (void* (*)(const char*))dlsym(RTLD_DEFAULT, "ggml_backend_load");

    /* llama.cpp loads its own backends only if it finds none registered. */
    if (backend_count() == 0) load_all();
    if (load(plugin) == NULL) return kScoreOff;
    if (score == kScoreTakesAttention) turn_off_cell_lists();
    return score;
}

static void load_each(char* paths) {
    for (const char* path = strtok(paths, "\n"); path != NULL; path = strtok(NULL, "\n"))
        dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static const char* verdict_on(const char* plugin) {
    char* libraries = getenv(LAUNCH_INSPECT_LIBRARIES_VARIABLE);
    if (libraries == NULL && !has_ggml()) return LAUNCH_VERDICT_NO_GGML;
    if (libraries != NULL) load_each(libraries);
    return score_of(plugin) == kScoreOff ? LAUNCH_VERDICT_DECLINED : LAUNCH_VERDICT_SERVED;
}

__attribute__((constructor)) static void register_before_main(void) {
    const char* plugin = getenv(LAUNCH_PLUGIN_VARIABLE);
    if (plugin == NULL) return;
    if (getenv(LAUNCH_INSPECT_VARIABLE) != NULL) {
        fprintf(stderr, "%s\n", verdict_on(plugin));
        _exit(0);
    }
    if (tilewise_register_plugin(plugin) == kScoreTakesAttention) turn_on_flash_attention();
}
