"""Quantiles of a stream, from a histogram that merges exactly and in any order.

A value's bin is its float64 bit pattern, less as few low bits as keep the occupied bins within
`BINS`. Up to that many distinct values, quantiles are therefore exact order statistics.
"""

import base64
import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

BINS = 512
_MAGNITUDE = np.int64(2**63 - 1)


class Sketch(NamedTuple):
    """Arrays of shape (…, BINS), sorted along the last axis; `shift` lacks that axis."""

    keys: np.ndarray
    counts: np.ndarray
    shift: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Sketch":
        """Summarise the last axis."""
        # A NaN counts as +inf, so that it is never left out.
        ordered = np.sort(np.where(np.isnan(values), np.inf, values)).astype(np.float64) + 0.0
        keys = _monotone(ordered.view(np.int64))
        return _coarsen(keys, np.ones(keys.shape, np.int64), np.zeros(keys.shape[:-1], np.int64))

    def merge(self, other: "Sketch") -> "Sketch":
        shift = np.maximum(self.shift, other.shift)
        keys = np.concatenate([s.keys >> (shift - s.shift)[..., None] for s in (self, other)], -1)
        counts = np.concatenate([self.counts, other.counts], -1)
        order = np.argsort(keys, kind="stable")
        keys, counts = (np.take_along_axis(array, order, -1) for array in (keys, counts))
        return _coarsen(keys, counts, shift)

    def encode(self) -> str:
        """As text, so that it can travel in an attribute and add no dimension to a result."""
        parts = [np.diff(self.keys, prepend=0), self.counts, self.shift[..., None]]
        return base64.b64encode(
            zlib.compress(np.concatenate(parts, -1).astype("<i8").tobytes(), 1)
        ).decode()

    @classmethod
    def decode(cls, text: str, shape: tuple[int, ...]) -> "Sketch":
        numbers = np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i8")
        if len(numbers) != math.prod(shape) * (2 * BINS + 1):
            raise ValueError("a result with quantiles must be whole, not a selection from one")
        steps, counts, shift = np.split(numbers.reshape(*shape, -1), [BINS, 2 * BINS], axis=-1)
        return cls(steps.cumsum(-1), counts, shift[..., 0])

    def quantiles(self, levels: Sequence[float]) -> list[np.ndarray]:
        """The inverse of the empirical distribution function, interpolated within its bin."""
        through = self.counts.cumsum(-1)
        found = []
        for level in levels:
            rank = np.maximum(level * through[..., -1:], 1)
            place = (through < rank).sum(-1, keepdims=True).clip(max=BINS - 1)
            key, count, end = (np.take_along_axis(a, place, -1) for a in (*self[:2], through))
            inside = (np.ceil(rank) - 0.5 - (end - count)) / np.maximum(count, 1)
            shift = self.shift[..., None]
            bits = (key << shift) + np.floor(inside * 2.0**shift).astype(np.int64)
            limit = np.array(np.inf).view(np.int64)
            found.append(_monotone(bits.clip(~limit, limit)).view(np.float64)[..., 0])
        return found


def _monotone(bits: np.ndarray) -> np.ndarray:
    """Map float bits to integers in the same order, or back."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)


def _coarsen(keys: np.ndarray, counts: np.ndarray, shift: np.ndarray) -> Sketch:
    """Join equal keys, after dropping the fewest bits that leave at most `BINS` of them."""
    if keys.shape[-1] > BINS:
        differences = (keys[..., 1:] ^ keys[..., :-1]).view(np.uint64)
        largest_joined = np.partition(differences, -BINS)[..., -BINS, None]
        extra = np.count_nonzero(largest_joined >> np.arange(64, dtype=np.uint64), axis=-1)
        keys, shift = keys >> extra[..., None], shift + extra

    is_last = np.ones(keys.shape, bool)
    is_last[..., :-1] = keys[..., 1:] != keys[..., :-1]
    filled = np.arange(BINS) < is_last.sum(-1, keepdims=True)
    # Spare bins repeat the last key with no count, so they never occupy a bin of their own.
    through = counts.cumsum(-1)
    joined, totals = (np.repeat(a[..., -1:], BINS, -1) for a in (keys, through))
    joined[filled], totals[filled] = keys[is_last], through[is_last]
    return Sketch(joined, np.diff(totals, prepend=0), shift)
