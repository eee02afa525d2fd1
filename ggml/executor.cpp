#include "executor.h"

#include <atomic>
#include <span>

#include "attention_node.h"
#include "core/error.h"
#include "host.h"
#include "product_node.h"
#include "usage.h"

namespace tilewise::ggml {
namespace {

// For questions, which must not wait for a backend that is computing. Never destroyed, since a host may ask
// while it exits.
tilewise_context* adviser() {
    static auto* const context = new Context;
    return context->handle();
}

tilewise_status run_node(Context& context, NodeKind kind, const Node& node) {
    if (kind == NodeKind::attention) {
        const AttentionNode attention(node);
        if (attention.obstacle() != nullptr) throw Unsupported(attention.obstacle());
        return tilewise_attention(context.handle(), attention.desc());
    }
    if (kind != NodeKind::foreign) {
        const ProductNode product(node, kind == NodeKind::expert_product);
        if (product.suits_plugin()) return tilewise_matmul(context.handle(), &product.desc());
    }
    throw Unsupported(text("cannot compute this ", host().op_name(node.op)));
}

int64_t tokens_of(NodeKind kind, const Node& node) {
    // Only a plain product's second axis counts tokens. The others' counts heads or experts.
    return (kind == NodeKind::product ? node.lengths[1] : 1) * node.lengths[2] * node.lengths[3];
}

}  // namespace

const Settings& settings() {
    static const auto* const settings = new Settings(Settings::from_environment());
    return *settings;
}

NodeKind kind_of(const Node& node) {
    const std::string_view op = host().op_name(node.op);
    if (op == "FLASH_ATTN_EXT") return NodeKind::attention;
    if (op == "MUL_MAT") return NodeKind::product;
    if (op == "MUL_MAT_ID") return NodeKind::expert_product;
    const bool view = op == "NONE" || op == "VIEW" || op == "RESHAPE" || op == "PERMUTE" || op == "TRANSPOSE";
    return view ? NodeKind::no_work : NodeKind::foreign;
}

bool takes_attention(const Node& node) {
    const AttentionNode attention(node);
    const char* obstacle = attention.obstacle();
    if (obstacle == nullptr && tilewise_attention_check(adviser(), attention.desc()) == TILEWISE_OK) {
        note_claimed();
        return true;
    }
    static std::atomic<bool> said{false};
    settings().log(
        said.exchange(true) ? LogLevel::debug : LogLevel::info,
        text("an attention node is left to ggml: ", obstacle != nullptr ? obstacle : tilewise_last_error()));
    return false;
}

Status Executor::run(NodeKind kind, const Node& node) {
    tilewise_status status = run_node(context_, kind, node);
    // The host cannot take a node back, so if a GPU fails, the CPU does this one and all later ones.
    if (status != TILEWISE_OK && status != TILEWISE_INVALID_ARGUMENT &&
        !settings().allows(tilewise::Device::cpu)) {
        settings().log(LogLevel::warning, text(tilewise_last_error(), "; going on with the CPU"));
        context_.set(TILEWISE_SETTING_DEVICES, "cpu");
        status = run_node(context_, kind, node);
    }
    if (status != TILEWISE_OK) {
        settings().log(LogLevel::error, text(host().op_name(node.op), " failed: ", tilewise_last_error()));
        return status == TILEWISE_OUT_OF_MEMORY ? Status::out_of_memory : Status::failed;
    }
    note_computed();
    return Status::success;
}

void Executor::give_hint(int64_t tokens_of_op) {
    const std::optional<Hint> hint = hint_.news(tokens_of_op);
    if (!hint) return;
    tilewise_context_set_batch_hint(context_.handle(), hint->tokens);
    if (settings().logs(LogLevel::debug))
        print_message(text("batch-size hint: ", hint->tokens, ", ", hint->origin));
}

std::span<Node* const> Executor::enter_split(Graph* split, int64_t hosts_hint) {
    const std::span<Node* const> nodes(host().nodes(split), host().node_count(split));
    hint_.enter_split(nodes, hosts_hint);
    return nodes;
}

Status Executor::compute(const Node& node) noexcept {
    return guarded(Status::failed, [&] {
        const NodeKind kind = kind_of(node);
        if (kind == NodeKind::no_work) return Status::success;
        give_hint(tokens_of(kind, node));
        return run(kind, node);
    });
}

}  // namespace tilewise::ggml
