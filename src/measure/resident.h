// Moves an attention's indices to the device, which only CUDA allows. Then a call has nothing to wait for.
#pragma once

#include "measure/mirror.h"

namespace tilewise::measure {

inline Attention with_indices(Mirror& mirror, Attention op) {
    for (const Named& index : indices_of(&op))
        const_cast<Tensor&>(*index.tensor) = mirror.copy(*index.tensor, Access::read);
    return op;
}

}  // namespace tilewise::measure
