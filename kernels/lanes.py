"""Emit an expression as LLVM vector instructions that give NumPy's results."""

from typing import Any

import numpy as np
from llvmlite import ir

from mrmpi.kernels.expression import Argument, Call, Constant, Expression, evaluate
from mrmpi.kernels.machine import broadcast, call_intrinsic

_BITWISE = {"bitwise_and": "and_", "bitwise_or": "or_", "bitwise_xor": "xor"}
_INTEGER = {"add": "add", "subtract": "sub", "multiply": "mul", **_BITWISE}
# The builder's method for each ufunc, by kind of NumPy type.
_INSTRUCTIONS = {
    "f": {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"},
    "i": _INTEGER,
    "u": _INTEGER,
    "b": {"add": "or_", "maximum": "or_", "multiply": "and_", "minimum": "and_", **_BITWISE},
}
_LOGICAL = {"logical_and": "and_", "logical_or": "or_", "logical_xor": "xor"}
_SHIFTS = {"left_shift": ("shl", "shl"), "right_shift": ("lshr", "ashr")}  # unsigned, and signed
_COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}


class NoVectorFormError(Exception):
    """The expression needs something that has no vector instruction, such as `np.exp`."""


class Lanes:
    """Vectors of `width` elements of one NumPy type. Comparisons give masks of one bit a lane."""

    def __init__(self, builder: ir.IRBuilder, dtype: np.dtype[Any], width: int) -> None:
        if dtype.kind in "biu":
            self.element = ir.IntType(8 * dtype.itemsize)
        elif dtype in (np.float32, np.float64):
            self.element = ir.FloatType() if dtype == np.float32 else ir.DoubleType()
        else:
            raise NoVectorFormError(dtype)
        self.builder, self.dtype, self.width = builder, dtype, width
        self.one: ir.Value | None = None  # If it is set, floats are added as x * one + y.
        self.vector = ir.VectorType(self.element, width)
        self.mask = ir.VectorType(ir.IntType(1), width)

    def broadcast(self, scalar: ir.Value) -> ir.Value:
        return broadcast(self.builder, scalar, self.width)

    def apply(self, expression: Expression, *arguments: ir.Value) -> ir.Value:
        return self._as_vector(self._emit(expression, arguments))

    def _emit(self, expression: Expression, arguments: tuple[ir.Value, ...]) -> ir.Value:
        if isinstance(expression, Argument):
            return arguments[expression.position]
        if isinstance(expression, Constant):
            return self._constant(expression.value)
        name, ones = expression.function.__name__, np.ones(1, self.dtype)
        for part in expression.operands:  # NumPy makes an int64 of a truth and a Python integer.
            if isinstance(part, Call) and not np.can_cast(_type_of(part, ones), self.dtype):
                raise NoVectorFormError(name)
        operands = [self._emit(part, arguments) for part in expression.operands]
        if name == "where":
            condition, *outcomes = operands
            if outcomes[0].type != outcomes[1].type:
                outcomes = [self._as_vector(outcome) for outcome in outcomes]
            return self.builder.select(self._as_mask(condition), *outcomes)
        if name in _LOGICAL:
            if self.dtype.kind != "b":
                operands = [self._as_mask(operand) for operand in operands]
            name = name.replace("logical", "bitwise")
        if all(operand.type == self.mask for operand in operands):
            kind = "b"
        else:
            kind, operands = self.dtype.kind, [self._as_vector(operand) for operand in operands]
        if name == "add" and kind == "f" and self.one:
            fused = f"fma.v{self.width}{self.element.intrinsic_name}"
            return call_intrinsic(
                self.builder, fused, self.vector, operands[0], self.one, operands[1]
            )
        if name in _INSTRUCTIONS[kind]:
            return getattr(self.builder, _INSTRUCTIONS[kind][name])(*operands)
        if name in _SHIFTS and kind in "iu" and self._is_a_shift(expression.operands[1]):
            return getattr(self.builder, _SHIFTS[name][kind == "i"])(*operands)
        if name in _COMPARISONS and operands[0].type == self.vector:
            return self._compare(_COMPARISONS[name], *operands)
        if name in ("minimum", "maximum"):
            return self._extreme("<" if name == "minimum" else ">", *operands)
        raise NoVectorFormError(name)

    def _is_a_shift(self, count: Expression) -> bool:
        """LLVM leaves longer ones undefined."""
        return isinstance(count, Constant) and count.value in range(8 * self.dtype.itemsize)

    def _compare(self, sign: str, left: ir.Value, right: ir.Value) -> ir.Value:
        if self.dtype.kind == "f":
            compare = self.builder.fcmp_unordered if sign == "!=" else self.builder.fcmp_ordered
        else:
            signed = self.dtype.kind == "i"
            compare = self.builder.icmp_signed if signed else self.builder.icmp_unsigned
        return compare(sign, left, right)

    def _extreme(self, sign: str, left: ir.Value, right: ir.Value) -> ir.Value:
        chosen = self.builder.select(self._compare(sign, right, left), right, left)
        if self.dtype.kind == "f":  # NumPy passes a NaN on from either side.
            return self.builder.select(self._compare("!=", right, right), right, chosen)
        return chosen

    def _constant(self, value: complex) -> ir.Value:
        if isinstance(value, bool):
            return self.mask([int(value)] * self.width)
        if np.result_type(self.dtype, value) != self.dtype:
            raise NoVectorFormError(value)
        try:
            return self.vector([self.dtype.type(value).item()] * self.width)
        except OverflowError:
            raise NoVectorFormError(value) from None

    def _as_mask(self, value: ir.Value) -> ir.Value:
        return value if value.type == self.mask else self._compare("!=", value, self.vector(None))

    def _as_vector(self, value: ir.Value) -> ir.Value:
        if value.type == self.vector:
            return value
        widen = self.builder.uitofp if self.dtype.kind == "f" else self.builder.zext
        return widen(value, self.vector)


def _type_of(expression: Expression, lanes: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.asarray(evaluate(expression, lanes, lanes)).dtype
