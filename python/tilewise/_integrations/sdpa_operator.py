"""SDPA as a PyTorch operator."""

import torch

from tilewise._core.arrays import empty_result
from tilewise._core.autograd import refuse_backward
from tilewise._integrations.heads_first import attend_heads_first

attention = torch.library.custom_op(
    "tilewise::attention",
    attend_heads_first,
    mutates_args=(),
    schema="(Tensor query, Tensor key, Tensor value, Tensor? mask, float scale, bool causal, bool top_left)"
    " -> Tensor",
)
attention.register_fake(lambda query, key, value, *rest: empty_result(query, value.shape[-1]))
refuse_backward(attention)
