"""The C API. Errors start with its name for the argument. Packed tokens need no batch axis.

The tuples are the groups of _core/groups.py.
"""

from collections.abc import Sequence

version: str

def attention(
    q: object,
    k: object,
    v: object,
    out: object,
    lse: object,
    scoring: tuple[float, float, object, object, object],
    rules: tuple[bool, object, object, tuple[int, int], int],
    layout: tuple[object, ...],
    descales: tuple[object, object, object],
    batch_invariant: bool = False,
    only_check: bool = False,
) -> None: ...
def append(
    k: object,
    k_cache: object,
    v: object,
    v_cache: object,
    layout: tuple[object, ...],
    descales: tuple[object, object],
    rotation: tuple[object, object, object, bool],
) -> None: ...
def merge(
    partial_outs: Sequence[object], partial_lses: Sequence[object], out: object, lse: object
) -> None: ...
