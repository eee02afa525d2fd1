/* The private agreement between `tilewise run`, the preloaded library and the plugin. */
#ifndef TILEWISE_GGML_LAUNCH_H
#define TILEWISE_GGML_LAUNCH_H

/* The plugin's path. Set only under `tilewise run`. */
#define LAUNCH_PLUGIN_VARIABLE "_TILEWISE_PLUGIN"

/* The path of an anonymous file with this name, which every process that uses the plugin makes non-empty. */
#define LAUNCH_USE_MARK_VARIABLE "_TILEWISE_USE_MARK"
#define LAUNCH_USE_MARK_NAME "tilewise-use-mark"

/* If set, the preloaded library prints one of the verdicts and ends the program before its main. */
#define LAUNCH_INSPECT_VARIABLE "_TILEWISE_INSPECT"
#define LAUNCH_VERDICT_SERVED "verdict: served"
#define LAUNCH_VERDICT_DECLINED "verdict: declined"
#define LAUNCH_VERDICT_NO_GGML "verdict: no ggml"

/* How the plugin's messages start that give an inspection its detail. */
#define LAUNCH_SERVING "serving "
#define LAUNCH_DECLINING "the plugin declines this program: "

/* Libraries for an inspection to load first, one path on each line, since Ollama loads its ggml only later.
 */
#define LAUNCH_INSPECT_LIBRARIES_VARIABLE "_TILEWISE_INSPECT_LIBRARIES"

#define LAUNCH_FLASH_ATTENTION_VARIABLE "LLAMA_ARG_FLASH_ATTN"

/* What ggml_backend_score returns. ggml loads the plugin unless it is zero. */
enum LaunchScore { kScoreOff = 0, kScoreIdle = 1, kScoreTakesAttention = 2 };

#endif
