// Runs something risky in a forked child, where a crash or a hang harms nobody.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

namespace tilewise::ggml {

// Returns all that the child wrote to the descriptor it is given, by its end or by the deadline; or nothing
// if no child could be started. The child's standard streams go nowhere, and it runs no exit handlers.
std::optional<std::string> run_in_child(const std::function<void(int output)>& body,
                                        std::chrono::seconds limit);

}  // namespace tilewise::ggml
