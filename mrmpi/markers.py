"""Declarations about the values that a script's functions capture."""

from mrmpi.engine.fingerprint.hashing import RANK_LOCAL_VALUES
from mrmpi.kernels.objects import is_immutable_type


def rank_local[T](value: T) -> T:
    """Declare that `value` is meant to differ between ranks, and return it.

    An action fails if its functions capture a container or an array that is not the same on every
    rank, unless it has been passed to this function.

    >>> rank_local([1, 2])
    [1, 2]
    """
    value_type: type = type(value)
    if not is_immutable_type(value_type):  # Scalars may differ anyway.
        RANK_LOCAL_VALUES.set(value, True)
    return value
