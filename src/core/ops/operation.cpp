#include "core/ops/operation.h"

namespace tilewise {

OpRef ref_to(const Operation& op) {
    return std::visit([](const auto& one) { return OpRef(&one); }, op);
}

Operation copy_of(OpRef op) {
    return std::visit([](const auto* one) { return Operation(*one); }, op);
}

int64_t tokens_of(OpRef op) {
    if (const auto* attention = as<Attention>(op)) return attention->q.shape[0] * attention->q.shape[1];
    if (const auto* append = as<Append>(op)) return append->k.shape[0] * append->k.shape[1];
    if (const auto* matmul = as<Matmul>(op)) return matmul->out.shape[matmul->experts ? 1 : 2];
    return 0;
}

std::vector<Named> indices_of(OpRef op) {
    std::vector<Named> indices;
    const auto add_sequences = [&](std::string_view name, const Sequences& sequences) {
        for (const auto* field : sequences.fields()) indices.emplace_back(name, *field);
    };
    if (const auto* attention = as<Attention>(op)) {
        indices.emplace_back("first_positions", attention->first_positions);
        add_sequences("query_sequences", attention->query_sequences);
        add_sequences("key_sequences", attention->key_sequences);
    } else if (const auto* append = as<Append>(op)) {
        indices = {{"slot_mapping", append->slot_mapping}, {"rotary_positions", append->rotary_positions}};
        add_sequences("new_sequences", append->new_sequences);
        add_sequences("cache_sequences", append->cache_sequences);
    } else if (const auto* matmul = as<Matmul>(op)) {
        indices.emplace_back("experts", matmul->experts);
    }
    std::erase_if(indices, [](const Named& named) { return named.tensor == nullptr; });
    return indices;
}

bool has_device_indices(OpRef op) {
    if (const auto* attention = as<Attention>(op)) return attention->has_device_indices();
    if (const auto* append = as<Append>(op)) return append->has_device_indices();
    const auto* matmul = as<Matmul>(op);
    return matmul != nullptr && is_on_device(matmul->experts);
}

void check_indices(OpRef op) {
    if (has_device_indices(op)) return;
    if (const auto* attention = as<Attention>(op)) check_description(*attention);
    if (const auto* append = as<Append>(op)) check(*append);
    if (const auto* matmul = as<Matmul>(op); matmul != nullptr && matmul->experts) check(*matmul);
}

}  // namespace tilewise
