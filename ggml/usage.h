// Whether the plugin was really used, in this process or in another under the same `tilewise run`.
#pragma once

namespace tilewise::ggml {

void note_claimed();
void note_computed();

// In this process.
bool has_computed();

void say_at_exit_if_unused();

}  // namespace tilewise::ggml
