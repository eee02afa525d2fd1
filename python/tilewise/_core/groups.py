"""The options of a call, in groups and in the C API's terms. native/module.cpp unpacks them in order."""

from typing import Any, NamedTuple

# Every call makes these three, and named tuples would cost a small one a tenth of its time.
Scoring = tuple[float, float, Any, Any, Any]  # scale, softcap, qv, sinks, alibi_slopes
MaskRules = tuple[bool, Any, Any, tuple[int, int], int]  # causal, mask, first_positions, window, chunk
Descales = tuple[Any, Any, Any]  # for q, k and v


class Layout(NamedTuple):
    """Where each sequence's tokens lie. In an append, the queries stand for the new tokens."""

    query_offsets: Any = None
    query_lengths: Any = None
    key_offsets: Any = None
    key_lengths: Any = None
    left_padding: Any = None
    rows: Any = None
    page_table: Any = None
    heads_first: bool = False


class Rotation(NamedTuple):
    """The rotary embedding that an append gives its keys."""

    cos: Any = None
    sin: Any = None
    positions: Any = None
    interleaved: bool = False


DENSE = Layout()
NO_ROTATION = Rotation()
NO_DESCALES: Descales = (None, None, None)
