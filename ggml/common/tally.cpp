#include "common/tally.h"

#include <mutex>
#include <utility>

#include "common/engine.h"
#include "common/host.h"
#include "common/matmul_node.h"

namespace tilewise::ggml {
namespace {

// llama-bench starts a back end for each test, which must not repeat the line.
struct LoggedLines {
    std::mutex mutex;
    std::set<std::string> lines;
};

LoggedLines& logged() {
    static auto* const lines = new LoggedLines;  // never destroyed, since a host may compute while it exits
    return *lines;
}

bool holds_weights(const Node& tensor) {
    return tensor.buffer != nullptr && host().backend_buffer_get_usage(tensor.buffer) == BufferUsage::weights;
}

// As a GGUF file's name has it.
std::string format_name(const Node& tensor) {
    std::string name = host().type_name(tensor.type);
    for (char& letter : name) {
        if (letter >= 'a' && letter <= 'z') letter = static_cast<char>(letter - 'a' + 'A');
    }
    return name;
}

}  // namespace

bool Tally::is_new(std::unordered_set<const void*>& seen, const Node& weights) {
    if (!holds_weights(weights)) return false;
    const bool added = seen.insert(weights.data).second;
    (added ? has_news_ : has_come_round_) = true;
    return added;
}

void Tally::note(const Node& node, NodeKind kind, const char* why_not) {
    // A router's softmax has no mask.
    const bool is_unfused_attention = kind == NodeKind::softmax && node.sources[1] != nullptr;
    if (is_unfused_attention) why_not = "flash attention is off, or the model cannot use it";
    if (kind == NodeKind::attention || is_unfused_attention) {
        if (why_not == nullptr ? took_attention_ : !why_attention_is_kept_.empty()) return;
        has_news_ = true;
        if (why_not == nullptr) took_attention_ = true;
        if (why_not != nullptr) why_attention_is_kept_ = why_not;
    } else if (multiplies(kind) && !is_rotation(node) && is_new(multiplied_, weights_of(node))) {
        if (why_not == nullptr) ++taken_weights_;
        if (why_not != nullptr) kept_formats_[why_not].insert(format_name(weights_of(node)));
    } else if (kind == NodeKind::row_lookup) {
        is_new(looked_up_, *node.sources[0]);
    }
}

void Tally::end_split(const Node& last) {
    if (std::exchange(has_come_round_, false) || (last.flags & kOutputFlag) != 0) log_news();
}

std::string Tally::line() const {
    std::string taken = took_attention_ ? "attention" : "";
    if (!multiplied_.empty())
        taken += text(took_attention_ ? " and " : "", taken_weights_, " of ", multiplied_.size(), " weights");
    std::string kept;
    const auto keep = [&](const std::string& what, const std::string& why) {
        kept += text(kept.empty() ? "; ggml keeps " : " and ", what, " (", why, ")");
    };
    if (!why_attention_is_kept_.empty())
        keep(took_attention_ ? "some attention" : "attention", why_attention_is_kept_);
    for (const auto& [why, formats] : kept_formats_) {
        std::string names;
        for (const std::string& name : formats) names += text(names.empty() ? "" : ", ", name);
        keep(names, why);
    }
    if (taken.empty() && kept.empty())
        return "took nothing, since the CPU is given no attention and no weights";
    return text("took ", taken.empty() ? "nothing" : taken, kept);
}

void Tally::log_news() {
    if (!std::exchange(has_news_, false)) return;
    const std::lock_guard lock(logged().mutex);
    if (const auto [entry, is_first] = logged().lines.insert(line()); is_first)
        settings().log(LogLevel::warning, *entry);
}

bool has_logged_a_tally() {
    const std::lock_guard lock(logged().mutex);
    return !logged().lines.empty();
}

}  // namespace tilewise::ggml
