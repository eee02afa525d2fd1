/* Preloaded by `tilewise run`: registers the plugin before main, since most llama.cpp programs ignore
 * GGML_BACKEND_PATH. It is a library of its own, needing only libc, because it enters every process that a
 * wrapper starts, and because the plugin would bring in the system's libstdc++ ahead of a newer one that a
 * host ships. */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "launch.h"

static char plugin_path[PATH_MAX + sizeof LAUNCH_PLUGIN_FILE];

/* The plugin lies beside this library. */
static const char* find_plugin(void) {
    Dl_info self;
    if (dladdr(plugin_path, &self) != 0 && realpath(self.dli_fname, plugin_path) != NULL)
        memcpy(strrchr(plugin_path, '/') + 1, LAUNCH_PLUGIN_FILE, sizeof LAUNCH_PLUGIN_FILE);
    return plugin_path;
}

/* Returns null, having said why, if the plugin cannot be loaded. */
static void* plugin_function(const char* name, const char* complaint) {
    void* plugin = dlopen(find_plugin(), RTLD_NOW | RTLD_LOCAL);
    void* function = plugin != NULL ? dlsym(plugin, name) : NULL;
    if (function == NULL) fprintf(stderr, "%sthe plugin cannot be loaded: %s\n", complaint, dlerror());
    return function;
}

static int has_ggml(void) {
    return dlsym(RTLD_DEFAULT, "ggml_backend_reg_count") != NULL &&
           dlsym(RTLD_DEFAULT, "ggml_backend_load_all") != NULL &&
           dlsym(RTLD_DEFAULT, "ggml_backend_load") != NULL;
}

static int has_backends(void) {
    return ((size_t(*)(void))dlsym(RTLD_DEFAULT, "ggml_backend_reg_count"))() > 0;
}

/* The plugin needs the CPU's. And llama.cpp loads them only if it finds none registered. */
static void load_hosts_backends(void) {
    void (*load_all)(void) = (void (*)(void))dlsym(RTLD_DEFAULT, "ggml_backend_load_all");
    if (!has_backends()) load_all();
}

/* Returns a LaunchScore. The Python package calls this too. */
int tilewise_register_plugin(void) {
    if (!has_ggml()) return kScoreOff;
    int (*score_of)(void) = (int (*)(void))plugin_function("ggml_backend_score", "tilewise: ");
    if (score_of == NULL) return kScoreOff;
    load_hosts_backends();
    const int score = score_of();
    void* (*load)(const char*) = (void* (*)(const char*))dlsym(RTLD_DEFAULT, "ggml_backend_load");
    return score != kScoreOff && load(plugin_path) != NULL ? score : kScoreOff;
}

static void inspect(const char* question) {
    char* libraries = getenv(LAUNCH_INSPECT_LIBRARIES_VARIABLE);
    if (libraries != NULL) {
        for (const char* path = strtok(libraries, "\n"); path != NULL; path = strtok(NULL, "\n"))
            dlopen(path, RTLD_NOW | RTLD_LOCAL);
    } else if (has_ggml()) {
        load_hosts_backends();
    } else {
        fputs(LAUNCH_ANSWER "no_ggml yes\n", stderr);
        return;
    }
    void (*answer)(const char*) =
        (void (*)(const char*))plugin_function("tilewise_inspect_host", LAUNCH_ANSWER "obstacle ");
    if (answer != NULL) answer(question);
}

static int waits_for_host = 0;

static int is_cpu_library(struct dl_phdr_info* library, size_t size, void* data) {
    (void)size, (void)data;
    return strstr(library->dlpi_name, "libggml-cpu") != NULL;
}

__attribute__((destructor)) static void say_if_passed_over(void) {
    if (waits_for_host && dl_iterate_phdr(is_cpu_library, NULL) &&
        dlopen(plugin_path, RTLD_LAZY | RTLD_NOLOAD) == NULL)
        fputs("tilewise: the plugin was never used, since the program did not call ggml_backend_load_all()\n",
              stderr);
}

__attribute__((constructor)) static void register_before_main(void) {
    const char* question = getenv(LAUNCH_INSPECT_VARIABLE);
    if (question != NULL) {
        inspect(question);
        _exit(0);
    }
    /* A host that has yet to load its back ends then loads this one last. If they were loaded for it, an
     * older ggml would register each twice. The variable holds one library, which may be the user's. */
    if (has_ggml() && !has_backends()) {
        setenv("GGML_BACKEND_PATH", find_plugin(), 0);
        waits_for_host = strcmp(getenv("GGML_BACKEND_PATH"), plugin_path) == 0;
    }
    if (!waits_for_host) tilewise_register_plugin();
}
