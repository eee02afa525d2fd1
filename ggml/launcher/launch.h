/* The private agreement between the command, the preloaded library and the plugin. */
#ifndef TILEWISE_GGML_LAUNCH_H
#define TILEWISE_GGML_LAUNCH_H

#define LAUNCH_PLUGIN_FILE "libggml-tilewise.so"

/* A copy of the plugin with this name passes for one of a host's CPU variants. */
#define LAUNCH_DROP_IN_FILE "libggml-cpu-tilewise.so"

/* The path of an anonymous file with this name, held by the process that `tilewise run` became. Every process
 * that it starts with the plugin makes it non-empty. */
#define LAUNCH_USE_MARK_VARIABLE "_TILEWISE_USE_MARK"
#define LAUNCH_USE_MARK_NAME "tilewise-use-mark"

/* A question about the host. If it is set, the program ends before its main, with answers on its standard
 * error. The question is "describe", or "time FORMAT THREADS". */
#define LAUNCH_INSPECT_VARIABLE "_TILEWISE_INSPECT"

/* Each answer is a line of this, a name, a space and a value. */
#define LAUNCH_ANSWER "tilewise answers "

/* Libraries for an inspection to load first, one path on each line, since Ollama loads its ggml only later.
 */
#define LAUNCH_INSPECT_LIBRARIES_VARIABLE "_TILEWISE_INSPECT_LIBRARIES"

/* What the plugin's ggml_backend_score returns. ggml loads it unless that is zero. */
enum LaunchScore { kScoreOff = 0, kScoreIdle = 1, kScoreTakesAttention = 2 };

#endif
