// A step of a small decoder over a paged cache, as a list of ops. Its last layer is a mixture of experts.
#pragma once

#include "core/ops/operation.h"
#include "samples/owned_tensor.h"

namespace tilewise::measure {

class Decoder {
public:
    struct Sizes {
        int64_t tokens = 1;
        int64_t most_keys = 1024;
        int64_t layers = 2;
        int64_t width = 64;
        Format weights = Format::f16;
    };

    // Where tensors live. Each is given a host tensor, and returns the one to use; a temporary's has no data.
    struct Homes {
        using Home = std::function<Tensor(const Tensor&)>;
        Home temporary;
        Home weights = std::identity();
        Home cache = std::identity();
    };

    Decoder(const Sizes& sizes, Homes homes);

    // Sets the lengths, pages, inputs and experts for the step after so many tokens. Equal steps get equal
    // values.
    void start_step(int64_t cached);

    std::vector<Operation> ops;
    Tensor result;

private:
    Tensor temporary(const std::vector<int64_t>& shape) const;
    Tensor weights(const std::vector<int64_t>& shape);
    Tensor project(const Tensor& x, int64_t outputs, bool by_experts = false);
    Tensor apply(RowOp::Kind kind, const Tensor& first, const Tensor& second);
    Tensor norm(const Tensor& x);
    Tensor attend(const Tensor& x);
    Tensor feed_forward(const Tensor& x, bool by_experts);

    Sizes sizes_;
    Homes homes_;
    TensorStore store_;
    uint32_t seed_ = 0;
    Tensor input_, cached_, lengths_, pages_, positions_, experts_, shares_, cosines_, sines_;
};

}  // namespace tilewise::measure
