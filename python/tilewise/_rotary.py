"""Rotary embedding as FlashAttention-3 applies it around a cache."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewise import _native
from tilewise._arguments import raise_renamed
from tilewise._arrays import Array, Indices, cast, empty, is_fp8, result_dtype, shape_of


def read_table(name: str, table: Any) -> Any:
    shape_of(name, table, ("positions", "pairs"))
    return cast(table, "bfloat16") if is_fp8(table) else table


@dataclass(frozen=True)
class Rotary:
    cos: Array
    sin: Array
    interleaved: bool
    starts: Indices  # the position of each sequence's first new token

    def positions(self, tokens: Array, offsets: Indices | None, step: int = 1) -> Indices:
        """One for each token. `offsets` must have been checked."""
        if offsets is None:
            return self.starts[:, None] + step * np.arange(tokens.shape[1])
        positions = np.zeros(tokens.shape[0], np.int64)
        used = np.arange(offsets[0], offsets[-1])
        positions[used] = np.repeat(self.starts - step * offsets[:-1], np.diff(offsets)) + step * used
        return positions

    def rotate(self, q: Array, offsets: Indices | None, step: int) -> Any:
        """A rotated copy, made by appending to an empty cache."""
        rotated = empty(q, q.shape, result_dtype(q))
        positions = self.positions(q, offsets, step)
        try:
            _native.append(
                q,
                rotated,
                rotary_cos=self.cos,
                rotary_sin=self.sin,
                rotary_positions=positions,
                rotary_interleaved=self.interleaved,
            )
        except (TypeError, ValueError) as error:
            raise_renamed(error, {"k": "q", "rotary_positions": "rotary_cos"})
        return rotated
