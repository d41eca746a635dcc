"""How float weights become lanes, so that rounding neither invents a negative cycle nor overflows.

Short decimals, as read from text, are scaled to whole numbers, whose sums are exact. Other
weights are added with upward rounding, so a computed cycle is never lighter than the true one.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from mrmpi.kernels.arrays import Array, DType
from mrmpi.kernels.casting import cast, exact_float_type, refuse_entries

_MAX_PLACES = 22  # Higher powers of 10 are not exact in float64.
_FLOAT64 = np.dtype(np.float64)


class Encoding(NamedTuple):
    """A lane is a weight times `scale`."""

    lane: DType
    result: DType
    scale: float = 1
    decimal_places: int = 0  # If there are any, `scale` is that power of 10.
    rounds_upward: bool = False

    def encode_weights(self, weights: Array) -> Array:
        if self.decimal_places:
            digits, places = split_decimals(weights)
            return np.asarray(digits * 10.0 ** (self.decimal_places - places), self.lane)
        lanes = weights.astype(self.lane)
        return lanes if self.scale == 1 else lanes * self.scale

    def decode_lanes(self, lanes: Array) -> Array:
        """A distance that passes the result's range is an error, and not "no path"."""
        if self.scale == 1:
            return cast(lanes, self.result)
        with np.errstate(over="ignore"):
            distances = lanes.astype(np.float64) / self.scale
        overflowed = np.isinf(distances) & np.isfinite(lanes)
        refuse_entries(overflowed, distances, "a distance beyond float64")
        return cast(distances, self.result)


def choose_encoding(
    dtype: DType, vertex_count: int, largest: float, has_negative: bool, places: float
) -> Encoding:
    """For shortest paths. `places` is what `count_decimal_places` gives for all the weights."""
    result, edge_count = np.promote_types(dtype, "f4"), 2 * vertex_count  # in a sum of two paths
    if has_negative and places < inf:
        scale = float(10 ** int(places))
        if (longest := largest * scale * edge_count) < 2**53:
            return Encoding(
                exact_float_type(int(longest) + 1) or _FLOAT64, result, scale, int(places)
            )
    may_overflow = largest * edge_count > float(np.finfo(result).max)
    lane = _FLOAT64 if has_negative or may_overflow else result
    scale = 2.0 ** -edge_count.bit_length() if may_overflow and result == _FLOAT64 else 1
    return Encoding(lane, result, scale, rounds_upward=has_negative)


def count_decimal_places(weights: Array) -> float:
    """The most of any weight, or infinity if one is no short decimal."""
    flat = weights.reshape(-1)
    for part in flat[:64], flat:  # The first few settle it for most computed weights.
        if (places := float(split_decimals(part)[1].max(initial=0))) == inf:
            break
    return places


def split_decimals(weights: Array) -> tuple[Array, Array]:
    """The digits and places of the decimals that round to `weights`; infinite places if none does.

    Only decimals with so few digits that their float type tells them all apart are tried.

    >>> split_decimals(np.array([-0.25, 3, 1 / 3]))[1].tolist()
    [2.0, 0.0, inf]
    """
    flat, limit = weights.reshape(-1), 10.0 ** np.finfo(weights.dtype).precision
    digits, places = flat.astype(np.float64), np.zeros(len(flat))
    pending = np.flatnonzero(np.rint(flat) != flat)
    places[pending] = inf
    for count in range(1, _MAX_PLACES + 1):
        scaled = np.rint(digits[pending] * float(10**count))
        is_short = np.abs(scaled) < limit
        matches = is_short & ((scaled / float(10**count)).astype(flat.dtype) == flat[pending])
        digits[pending[matches]], places[pending[matches]] = scaled[matches], count
        pending = pending[is_short & ~matches]
    return digits.reshape(weights.shape), places.reshape(weights.shape)
