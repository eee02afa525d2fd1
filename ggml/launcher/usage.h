// Tells the user of `tilewise run` if none of its processes had anything for the plugin.
#pragma once

namespace tilewise::ggml {

void say_at_exit_if_unused();

}  // namespace tilewise::ggml
