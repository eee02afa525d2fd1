/* A stand-in for a llama.cpp program: loads its back ends with MOCK_LOAD, prints what it was given, then
 * exits with MOCK_STATUS or waits for a signal. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

const char* ggml_version(void);
void ggml_backend_load_all(void);

int main(int argc, char** argv) {
    if (getenv("MOCK_LOAD") != NULL) ggml_backend_load_all();
    const int has_plugin = getenv("LD_PRELOAD") != NULL || getenv("GGML_BACKEND_PATH") != NULL;
    printf("ggml %s\nvariables: %s\narguments:", ggml_version(), has_plugin ? "set" : "unset");
    for (int i = 1; i < argc; ++i) printf(" [%s]", argv[i]);
    printf("\n");
    fflush(stdout);
    if (getenv("MOCK_WAIT") != NULL) sleep(60);
    const char* status = getenv("MOCK_STATUS");
    return status != NULL ? (int)strtol(status, NULL, 10) : 0;
}
