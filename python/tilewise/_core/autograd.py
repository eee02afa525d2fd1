"""Tells PyTorch that there is no backward pass."""

from typing import Any, NoReturn

import torch


def _refuse_gradient() -> NoReturn:
    raise NotImplementedError("tilewise is for inference: its attention has no gradient")


class RefuseBackward(torch.autograd.Function):
    """The result comes in a list, or autograd would make it a view that cannot be changed in place."""

    @staticmethod
    def forward(ctx: Any, boxed: list[torch.Tensor], source: torch.Tensor) -> torch.Tensor:
        return boxed[0].detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        _refuse_gradient()


@torch.library.custom_op("tilewise::inference_only", mutates_args=())
def inference_only(result: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """RefuseBackward, in a form that stays in a traced graph."""
    return result.clone()


inference_only.register_fake(lambda result, source: torch.empty_like(result))


# The compiler traces a backward pass that may never be run, so the refusal is an operator too.
@torch.library.custom_op("tilewise::gradient", mutates_args=())
def _gradient(upstream: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    _refuse_gradient()


_gradient.register_fake(lambda upstream, source: torch.empty_like(source))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])


def _backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    return tuple(
        _gradient(upstream, ctx.saved_tensors[index]) if needed else None
        for index, needed in enumerate(ctx.needs_input_grad)
    )


def refuse_backward(operator: Any) -> None:
    """The operator's tensors must be among its first four arguments."""
    operator.register_autograd(_backward, setup_context=_remember)


refuse_backward(inference_only)
