"""Turn a Python function of two numbers into an expression that can run on many at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mrmpi.errors import InputError

Operation = Callable[[Any, Any], Any]
MAX_NESTED_BRANCHES = 8


class Argument(NamedTuple):
    position: int


class Constant(NamedTuple):
    value: Any
    spelling: str  # Expressions are cache keys, and 1, 1.0 and True must not be one key.


class Call(NamedTuple):
    """A NumPy ufunc, or `np.where`, applied to expressions."""

    function: Callable[..., Any]
    operands: tuple[Expression, ...]


Expression = Argument | Constant | Call


def trace(operation: Operation) -> Expression:
    """Record what `operation` does with its two arguments. A branch becomes `np.where`.

    >>> evaluate(trace(max), np.array([1, 5]), np.array([3, 2]))
    array([3, 5])
    """

    def explore(choices: list[bool]) -> Expression:
        remaining = choices[::-1]
        try:
            result = operation(_Symbol(Argument(0), remaining), _Symbol(Argument(1), remaining))
        except _Branch as branch:
            if len(choices) == MAX_NESTED_BRANCHES:
                raise TypeError(f"it nests more than {MAX_NESTED_BRANCHES} branches") from None
            outcomes = explore([*choices, True]), explore([*choices, False])
            return Call(np.where, (branch.condition, *outcomes))
        return _expression_of(result)

    try:
        return explore([])
    except (TypeError, AttributeError) as error:
        raise InputError(
            f"cannot vectorise the semiring operation {getattr(operation, '__name__', operation)} "
            f"({error}); use operators, min, max, if, np.where and NumPy's ufuncs"
        ) from None


def evaluate(expression: Expression, *arguments: Any) -> Any:
    """Run an expression on NumPy arrays."""
    if isinstance(expression, Argument):
        return arguments[expression.position]
    if isinstance(expression, Call):
        return expression.function(*(evaluate(part, *arguments) for part in expression.operands))
    return expression.value


class _Branch(BaseException):
    """Leaves the traced function at the first condition whose outcome has not been chosen."""

    def __init__(self, condition: Expression) -> None:
        self.condition = condition


class _Symbol(NDArrayOperatorsMixin):
    """Stands for an unknown number while a function is traced."""

    def __init__(self, expression: Expression, choices: list[bool]) -> None:
        self.expression = expression
        self.choices = choices

    def __bool__(self) -> bool:
        if not self.choices:
            raise _Branch(self.expression)
        return self.choices.pop()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        # `x += y` passes `out`; numbers are immutable, so it only rebinds the name.
        if method != "__call__" or options.keys() - {"out"}:
            return NotImplemented
        return self._call(ufunc, inputs)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        return self._call(np.where, inputs) if function is np.where else NotImplemented

    def _call(self, function: Callable[..., Any], inputs: tuple[Any, ...]) -> _Symbol:
        return _Symbol(Call(function, tuple(map(_expression_of, inputs))), self.choices)


def _expression_of(value: Any) -> Expression:
    if isinstance(value, _Symbol):
        return value.expression
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool | int | float | complex):
        return Constant(value, repr(value))
    raise TypeError(f"it uses a {type(value).__name__}, not a number")
