// Which weight products the plugin takes from its host.
#pragma once

#include "abi.h"
#include "schedule/settings.h"

namespace tilewise::ggml {

// `op` is matmul or expert_matmul.
bool takes_product(const Settings& settings, Op op, const Node& node);

}  // namespace tilewise::ggml
