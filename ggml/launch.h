/* The private agreement between `tilewise run`, the preloaded library and the plugin. */
#ifndef TILEWISE_GGML_LAUNCH_H
#define TILEWISE_GGML_LAUNCH_H

/* The plugin's path. Set only under `tilewise run`. */
#define LAUNCH_PLUGIN_VARIABLE "_TILEWISE_PLUGIN"

/* If set, the preloaded library prints one of the verdicts and ends the program before its main. */
#define LAUNCH_INSPECT_VARIABLE "_TILEWISE_INSPECT"
#define LAUNCH_VERDICT_SERVED "verdict: served"
#define LAUNCH_VERDICT_DECLINED "verdict: declined"
#define LAUNCH_VERDICT_NO_GGML "verdict: no ggml"

#define LAUNCH_FLASH_ATTENTION_VARIABLE "LLAMA_ARG_FLASH_ATTN"

/* What ggml_backend_score returns. ggml loads the plugin unless it is zero. */
enum LaunchScore { kScoreOff = 0, kScoreIdle = 1, kScoreTakesAttention = 2 };

#endif
