// Which weight products the plugin takes from its host.
#pragma once

#include "common_abi.h"
#include "schedule/settings.h"

namespace tilewise::ggml {

// `op` is matmul or expert_matmul. Both throw UnknownHost if ggml lacks a function.
bool may_take_products(const Settings& settings, Op op);
bool takes_product(const Settings& settings, Op op, const Node& node);

}  // namespace tilewise::ggml
