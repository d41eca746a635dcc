"""Arrays that follow the CF conventions, as netCDF's do: packed by a scale, with gaps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mrmpi.errors import InputError
from mrmpi.kernels.arrays import Array, DType
from mrmpi.kernels.casting import refuse_entries

_GAPS = "_FillValue", "missing_value"
_LIMITS = "valid_min", "valid_max", "valid_range"
_SCALES = "scale_factor", "add_offset"


class Packing:
    """A gap becomes NaN. `unwritten` marks one where no attribute does."""

    def __init__(
        self, name: str, attributes: Mapping[str, Any], stored: DType, unwritten: Any = None
    ) -> None:
        given = {
            key: np.ravel(attributes[key])
            for key in (*_GAPS, *_LIMITS, *_SCALES)
            if key in attributes
        }
        for key, value in given.items():
            if value.dtype.kind not in "iuf" or not value.size:
                raise InputError(
                    f"{name} has the {key} {attributes[key]!r:.40}, which is not a number"
                )
        self._name, self._given, self._stored = name, given, stored.newbyteorder("=")
        self._unwritten = None if "_FillValue" in given else unwritten
        is_unsigned = "true" in str(attributes.get("_Unsigned")).lower() and stored.kind == "i"
        self._meant = np.dtype(f"u{stored.itemsize}") if is_unsigned else self._stored
        scales = [given[key].dtype for key in _SCALES if key in given]
        self.dtype = np.result_type(self._meant, *scales, "f4") if given else self._meant
        if given and not scales and stored.kind != "f":
            self.dtype = np.dtype("f8")

    def unpacked(self, stored: Array) -> Array:
        given, stored = self._given, np.asarray(stored, self._stored)
        gaps = (
            np.zeros(stored.shape, bool) if self._unwritten is None else stored == self._unwritten
        )
        if self.dtype.kind != "f":
            if gaps.any():
                raise InputError(f"{self._name} has entries that were never written")
            return stored.view(self._meant)
        values = stored.view(self._meant)
        for value in (value for key in _GAPS for value in given.get(key, ())):
            gaps |= stored == (value.astype(stored.dtype) if stored.dtype.kind == "f" else value)
        for keys, at, beyond in ("valid_min", 0, np.less), ("valid_max", -1, np.greater):
            if (limit := given.get("valid_range", given.get(keys))) is not None:
                is_own = limit.dtype.kind == "f" == stored.dtype.kind or limit.dtype == stored.dtype
                with np.errstate(over="ignore"):
                    limit = limit.astype(stored.dtype).view(self._meant) if is_own else limit
                # One that the stored type cannot hold is ignored, as netCDF's own library does.
                if is_own or _fits(limit, self._meant):
                    gaps |= beyond(values, limit[at])
        result = values.astype(self.dtype, copy=not values.flags.writeable)
        if values.dtype.kind != "f" and values.itemsize == 8:
            refuse_entries((np.abs(result) > 2**53) & ~gaps, values, "which float64 would round")
        for key, apply in zip(_SCALES, (np.multiply, np.add), strict=True):
            if key in given:
                apply(result, given[key][0], out=result)
        result[gaps] = np.nan
        return result


def _fits(limit: Array, dtype: DType) -> bool:
    with np.errstate(all="ignore"):
        return bool((limit.astype(dtype) == limit).all())
