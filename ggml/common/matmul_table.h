// Who multiplies each format of weights. It follows from the two sides' instruction sets, and from what
// `tilewise tune` has stored, never from a timing at start-up: so each start gives the same speed and bits.
#pragma once

#include "common/engine.h"

namespace tilewise::ggml {

struct WeightFormat {
    std::string_view name;  // ggml's
    tilewise_type type;
    bool has_amx_kernel;  // in ggml
};

// Those that the plugin may take. With float weights, ggml is as fast.
inline constexpr std::array<WeightFormat, 7> kMatmulFormats{{{"q8_0", TILEWISE_Q8_0, true},
                                                             {"q4_0", TILEWISE_Q4_0, true},
                                                             {"q5_0", TILEWISE_Q5_0, false},
                                                             {"mxfp4", TILEWISE_MXFP4, false},
                                                             {"q4_K", TILEWISE_Q4_K, true},
                                                             {"q5_K", TILEWISE_Q5_K, true},
                                                             {"q6_K", TILEWISE_Q6_K, true}}};

// Null if tilewise's `kernels` multiply it, beside a CPU back end with these features. Otherwise, why ggml
// does.
const char* why_ggml_multiplies(const WeightFormat& format, std::string_view kernels,
                                std::string_view ggml_features, const std::vector<TunedHost>& tuned);

}  // namespace tilewise::ggml
