"""The C API. Errors start with its name for the argument. Packed tokens need no batch axis."""

from collections.abc import Sequence

version: str

def attention(
    q: object,
    k: object,
    v: object,
    out: object,
    lse: object = None,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: bool = False,
    window_left: int = 0,
    window_right: int = 0,
    chunk: int = 0,
    batch_invariant: bool = False,
    mask: object = None,
    sinks: object = None,
    alibi_slopes: object = None,
    qv: object = None,
    q_descales: object = None,
    k_descales: object = None,
    v_descales: object = None,
    first_positions: object = None,
    query_offsets: object = None,
    query_lengths: object = None,
    key_offsets: object = None,
    key_lengths: object = None,
    left_padding: object = None,
    rows: object = None,
    page_table: object = None,
    heads_first: bool = False,
    only_check: bool = False,
) -> None: ...
def append(
    k: object,
    k_cache: object,
    v: object = None,
    v_cache: object = None,
    new_offsets: object = None,
    lengths: object = None,
    left_padding: object = None,
    rows: object = None,
    page_table: object = None,
    k_descales: object = None,
    v_descales: object = None,
    rotary_cos: object = None,
    rotary_sin: object = None,
    rotary_positions: object = None,
    rotary_interleaved: bool = False,
) -> None: ...
def merge(
    partial_outs: Sequence[object], partial_lses: Sequence[object], out: object, lse: object
) -> None: ...
