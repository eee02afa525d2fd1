"""Sends a call to a PyTorch operator while a compiler or a tracer is recording, and only then.

An operator would cost a small call several times its own time.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def is_traced() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and (
        torch.compiler.is_dynamo_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
        # A tracer above the dispatcher is not on that stack.
        or torch.utils._python_dispatch.is_in_torch_dispatch_mode()
    )


def traceable(
    operator: str, check_positions: Callable[[tuple[Any, ...]], None] | None = None, first_checked: int = 0
) -> Callable[[Function], Function]:
    """`operator` is a key of operators.py's table.

    `check_positions` sees the positional arguments of a call that has one at `first_checked`.
    """

    def decorate(function: Function) -> Function:
        def call(*arguments: Any, **keywords: Any) -> Any:
            if check_positions is not None and len(arguments) > first_checked:
                check_positions(arguments)
            if is_traced():
                from tilewise._flash import operators

                return operators.OPERATORS[operator].record(arguments, keywords)
            return function(*arguments, **keywords)

        # torch.compile counts recompilations for each code object.
        call.__code__ = call.__code__.replace(co_name=function.__name__)
        return cast(Function, functools.wraps(function)(call))

    return decorate
