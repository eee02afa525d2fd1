// The one line that says what the plugin took of a model, what ggml kept, and why.
#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_set>

#include "common/node_view.h"

namespace tilewise::ggml {

class Tally {
public:
    // For each node that the CPU gets. `why_not` is ggml's reason to keep an attention or a matmul, or null.
    void note(const Node& node, NodeKind kind, const char* why_not);

    // Logs the line once a whole step has been seen, since Ollama kills its runners before their exit. It is
    // logged again only if it changes.
    void end_split(const Node& last);
    void log_news();

private:
    std::string line() const;

    // Weights that come again show that a step has ended, if its last node was on a GPU.
    bool is_new(std::unordered_set<const void*>& seen, const Node& weights);

    std::unordered_set<const void*> multiplied_, looked_up_;
    int64_t taken_weights_ = 0;
    std::map<std::string, std::set<std::string>> kept_formats_;  // by reason
    bool took_attention_ = false;
    std::string why_attention_is_kept_;
    bool has_come_round_ = false;
    bool has_news_ = false;
};

bool has_logged_a_tally();

}  // namespace tilewise::ggml
