#include "core/ops/operation.h"

namespace tilewise {

OpRef ref_to(const Operation& op) {
    return std::visit([](const auto& one) { return OpRef(&one); }, op);
}

Operation copy_of(OpRef op) {
    return std::visit([](const auto* one) { return Operation(*one); }, op);
}

OpName name_of(OpRef op) {
    return std::visit([](const auto* one) { return one->name(); }, op);
}

int64_t tokens_of(OpRef op) {
    return std::visit([](const auto* one) { return one->token_count(); }, op);
}

const Tensor* anchor_of(OpRef op) {
    return std::visit([](const auto* one) { return one->anchor(); }, op);
}

Offload offload_of(OpRef op) {
    return std::visit([]<class Kind>(const Kind*) { return Kind::kOffload; }, op);
}

Reuse reuse_of(OpRef op) {
    const auto ask = []<class Kind>(const Kind* one) {
        if constexpr (Kind::kOffload == Offload::by_batch) return one->reuse();
        return Reuse{};
    };
    return std::visit(ask, op);
}

std::vector<Named> indices_of(OpRef op) {
    std::vector<Named> indices;
    const auto add = [&](std::string_view name, const auto& index) {
        if (const Named named(name, index); named.tensor != nullptr) indices.push_back(named);
    };
    std::visit([&](const auto* one) { one->visit_indices(add); }, op);
    return indices;
}

bool has_device_indices(OpRef op) {
    return std::visit([](const auto* one) { return any_index_is_on_device(*one); }, op);
}

void check_indices(OpRef op) {
    const auto check_again = [](const auto* one) {
        bool has_any = false;
        one->visit_indices([&](std::string_view name, const auto& index) {
            has_any = has_any || Named(name, index).tensor != nullptr;
        });
        if (!has_any || any_index_is_on_device(*one)) return;
        if constexpr (requires { check_description(*one); }) {
            check_description(*one);  // its memory is where it was
        } else {
            check(*one);
        }
    };
    std::visit(check_again, op);
}

}  // namespace tilewise
