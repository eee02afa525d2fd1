// A node's memory as the C API's tensor. Nothing is copied.
#pragma once

#include <tilewise/tilewise.h>

#include <initializer_list>

#include "common_abi.h"

namespace tilewise::ggml {

// `axes` are the node's, outermost first. The type is zero if tilewise does not have it.
tilewise_tensor view_of(const Node& node, std::initializer_list<int> axes);

// Whether it sets a source or a parameter past those that the plugin knows.
bool uses_newer_feature(const Node& node, int known_sources, int known_parameters);

}  // namespace tilewise::ggml
