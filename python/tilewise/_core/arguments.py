"""From FlashAttention's arguments to the C API's, and back to their names in errors."""

from collections.abc import Mapping
from typing import Any, NoReturn, SupportsInt

from tilewise._core.arrays import Array, is_fp8, shape_of
from tilewise._core.groups import Descales, MaskRules, Scoring

# A pair of numbers, or a tensor of two.
Window = tuple[SupportsInt, SupportsInt] | list[int] | Array

# A denormal one would be read as zero by a thread that flushes them.
_MIN_NORMAL_FLOAT = 2.0**-126
_MAX_SPLITS = 256

FLASH_NAMES = {
    "scale": "softmax_scale",
    "chunk": "attention_chunk",
    "q_descales": "q_descale",
    "k_descales": "k_descale",
    "v_descales": "v_descale",
    "query_sequences.offsets": "cu_seqlens_q",
    "query_sequences.lengths": "seqused_q",
    "key_sequences.offsets": "cu_seqlens_k",
    "key_sequences.lengths": "seqused_k",
}


def raise_renamed(error: Exception, names: Mapping[str, str]) -> NoReturn:
    """Raises an error of the C API under the name that the caller knows the argument by."""
    name, colon, reason = str(error).partition(": ")
    raise type(error)(names.get(name, name) + colon + reason) from None


def number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"{name}: must be a number, not {value!r}") from None


def integer(name: str, value: Any) -> int:
    if type(value) is int and 0 <= value < 2**30:  # the usual case, in a third of the time
        return value
    try:
        return max(min(int(value.__index__()), 2**62), -(2**62))
    except (AttributeError, TypeError):
        raise TypeError(f"{name}: must be an integer, not {value!r}") from None


def is_flag(value: Any) -> bool:
    """A bool of Python's, NumPy's or PyTorch's."""
    if isinstance(value, bool) or type(value).__name__ == "SymBool":
        return True
    return getattr(value, "ndim", None) == 0 and str(value.dtype).endswith("bool")


def flag(name: str, value: Any) -> bool:
    """Anything else is likely to be another argument, in the wrong place."""
    if type(value) is not bool and not is_flag(value):
        raise TypeError(f"{name}: must be True or False, not {value!r}")
    return bool(value)


def read_scale(name: str, scale: float | None) -> float:
    """The C API takes zero for the default, so a scale of zero becomes the smallest normal float."""
    if scale is None:
        return 0.0
    value = number(name, scale)
    return _MIN_NORMAL_FLOAT if abs(value) < _MIN_NORMAL_FLOAT else value


def read_window(window_size: Any) -> tuple[int, int]:
    """The C API's widths count the token itself, and zero leaves a side open."""
    if window_size is None or (type(window_size) is tuple and window_size == (-1, -1)):
        return 0, 0
    try:
        left, right = window_size
    except (TypeError, ValueError):
        raise ValueError(f"window_size: must be (left, right), not {window_size!r}") from None
    return max(integer("window_size", left) + 1, 0), max(integer("window_size", right) + 1, 0)


def read_splits(num_splits: int) -> int:
    splits = integer("num_splits", num_splits)
    if not 0 <= splits <= _MAX_SPLITS:
        raise ValueError(f"num_splits: must be 0 to {_MAX_SPLITS}, not {splits}")
    return splits


def read_scoring(softmax_scale: Any, softcap: Any, qv: Any, sinks: Any, alibi_slopes: Any = None) -> Scoring:
    return read_scale("softmax_scale", softmax_scale), number("softcap", softcap), qv, sinks, alibi_slopes


def read_rules(
    causal: Any, window_size: Any, attention_chunk: Any = 0, mask: Any = None, first_positions: Any = None
) -> MaskRules:
    window, chunk = read_window(window_size), integer("attention_chunk", attention_chunk)
    return flag("causal", causal), mask, first_positions, window, chunk


def read_descales(q: Any, k: Any, v: Any, q_descale: Any, k_descale: Any, v_descale: Any) -> Descales:
    """As in FlashAttention, a descale counts only for fp8: vLLM passes them with every type."""
    return (
        q_descale if q_descale is not None and is_fp8(q) else None,
        k_descale if k_descale is not None and is_fp8(k) else None,
        v_descale if v_descale is not None and is_fp8(v) else None,
    )


def require_no_dropout(dropout_p: float) -> None:
    if number("dropout_p", dropout_p) != 0:
        raise NotImplementedError("dropout_p: tilewise is for inference, and has no dropout")


def require_tokens(name: str, array: Any, packed: bool) -> tuple[int, ...]:
    axes = ("total tokens", "heads", "head size") if packed else ("batch", "tokens", "heads", "head size")
    return shape_of(name, array, axes)
