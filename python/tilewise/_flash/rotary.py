"""Rotary embedding as FlashAttention-3 applies it around a cache."""

from dataclasses import dataclass
from typing import Any

from tilewise import _native
from tilewise._core.arguments import raise_renamed
from tilewise._core.arrays import Array, cast, empty, is_fp8, result_dtype, shape_of
from tilewise._core.groups import DENSE, Rotation
from tilewise._core.indices import Indices, arange, owners_of, repeated


def read_table(name: str, table: Any) -> Any:
    shape_of(name, table, ("positions", "pairs"))
    return cast(table, "bfloat16") if is_fp8(table) else table


@dataclass(frozen=True)
class Rotary:
    cos: Array
    sin: Array
    interleaved: bool
    starts: Indices  # the position of each sequence's first new token

    def _positions(self, tokens: Array, offsets: Indices | None, ordered: Any) -> Indices:
        """One for each token. Unless `ordered`, which may be a tensor, they stand at their starts."""
        count = tokens.shape[-3]
        if offsets is None:
            starts = self.starts[:, None]
            return starts if count == 1 else starts + ordered * arange(starts, count)
        if len(self.starts) == 0:
            return repeated(offsets, count, 0)
        slots = arange(offsets, count)
        owners = owners_of(offsets, slots)
        is_used = (slots >= offsets[0]) & (slots < offsets[-1])
        return (self.starts[owners] + ordered * (slots - offsets[owners])) * is_used

    def rotation(self, tokens: Array, offsets: Indices | None, ordered: Any = True) -> Rotation:
        return Rotation(self.cos, self.sin, self._positions(tokens, offsets, ordered), self.interleaved)

    def rotate(self, q: Array, offsets: Indices | None, ordered: Any) -> Any:
        """A rotated copy, made by appending to an empty cache."""
        rotated = empty(q, q.shape, result_dtype(q))
        rotation = self.rotation(q, offsets, ordered)
        try:
            _native.append(q, rotated, None, None, DENSE, (None, None), rotation)
        except (TypeError, ValueError) as error:
            raise_renamed(error, {"k": "q", "rotary_positions": "rotary_cos"})
        return rotated
