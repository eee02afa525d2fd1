"""Refuses attn_implementation="tilewise" for a model that would never call it.

transformers accepts a registered name for any model, and has no hook for this, so three methods are wrapped.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, NoReturn

from transformers.modeling_utils import AttentionInterface, PreTrainedModel

from tilewise._integrations.transformers_keywords import NAME, is_set, watch


def _refuse(model: str, *arguments: Any, **keywords: Any) -> NoReturn:
    raise ValueError(
        f"attn_implementation: {model} does not go through transformers' attention interface, so it would"
        f' never call "{NAME}"; use "eager"'
    )


def _reaches_interface(function: Any, depth: int = 2) -> bool:
    function = inspect.unwrap(function)
    if not isinstance(function, FunctionType) or depth == 0:
        return False
    return any(
        name == "ALL_ATTENTION_FUNCTIONS"
        or isinstance(found := function.__globals__.get(name), AttentionInterface)
        or (isinstance(found, FunctionType) and _reaches_interface(found, depth - 1))
        for name in function.__code__.co_names
    )


def _uses_interface(module: object) -> bool:
    own = [base for base in type(module).__mro__ if base not in PreTrainedModel.__mro__]
    return any(
        isinstance(member, FunctionType | staticmethod) and _reaches_interface(member)
        for base in own
        for member in vars(base).values()
    )


def _is_a_part(model: PreTrainedModel) -> bool:
    """Whether another model is being built around it. One part that calls us is enough for the whole."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "__init__":
            builder = frame.f_locals.get("self")
            if isinstance(builder, PreTrainedModel) and builder is not model:
                return True
        frame = frame.f_back
    return False


def _before_building(
    model: PreTrainedModel, requested_attention: Any = None, *rest: Any, **keywords: Any
) -> None:
    """Older models look the name up in a table of their own classes."""
    if requested_attention != NAME:
        return
    for base in type(model).__mro__:
        for name, table in getattr(sys.modules.get(base.__module__), "__dict__", {}).items():
            if name.endswith("ATTENTION_CLASSES") and isinstance(table, dict) and "eager" in table:
                table.setdefault(NAME, functools.partial(_refuse, table["eager"].__name__))


def _after_building(model: PreTrainedModel) -> None:
    modules = list(model.modules())
    if not any(map(is_set, modules)) or _is_a_part(model):
        return
    if not any(_uses_interface(each) and (is_set(each) or not hasattr(each, "config")) for each in modules):
        _refuse(type(model).__name__)
    watch(model)


def _before_switching(model: PreTrainedModel, attn_implementation: Any, *rest: Any, **keywords: Any) -> None:
    asked = attn_implementation.values() if isinstance(attn_implementation, dict) else [attn_implementation]
    if NAME not in asked:
        return
    if not any(_uses_interface(each) for each in model.modules()):
        _refuse(type(model).__name__)
    watch(model)


def _check_before(method: str, check: Callable[..., None]) -> None:
    current = getattr(PreTrainedModel, method)
    original = getattr(current, "without_tilewise", current)  # after a reload

    @functools.wraps(original)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        check(*arguments, **keywords)
        return original(*arguments, **keywords)

    vars(checked)["without_tilewise"] = original
    setattr(PreTrainedModel, method, checked)


def refuse_unserved_models() -> None:
    _check_before("get_correct_attn_implementation", _before_building)
    _check_before("post_init", _after_building)
    _check_before("set_attn_implementation", _before_switching)
