"""Translate the small part of Python that `loops.py` allows into LLVM."""

import ast
import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from llvmlite import ir

from mrmpi.kernels.machine import broadcast, call_intrinsic, load, pointer, prefetch, this_processor

_BYTE, _WORD, _DOUBLE_WORD = map(ir.IntType, (8, 64, 128))
_ARITHMETIC = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "udiv",
    ast.LShift: "shl",
    ast.RShift: "lshr",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
}
_SIGNS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}


def compile_function(function: Callable[..., Any], types: Sequence[Any]) -> Any:
    """`types` has the dtype of each array, which is passed as its address, and None for numbers."""
    return load(
        _Translator(ir.Module(), function, types).code.function, this_processor(), tidy=True
    )


@cache
def _parse(function: Callable[..., Any]) -> Any:
    return ast.parse(inspect.getsource(function)).body[0]


class _Translator:
    """Adds one function to a module. Each method handles the kind of node that it is named for."""

    def __init__(self, module: ir.Module, source: Callable[..., Any], types: Sequence[Any]) -> None:
        tree, self.globals = _parse(source), source.__globals__
        signature = ir.FunctionType(_WORD, [_WORD] * len(types))
        function = ir.Function(module, signature, module.get_unique_name(tree.name))
        self.code = ir.IRBuilder(function.append_basic_block())
        self.variables = {name: self.code.alloca(_WORD) for name in source.__code__.co_varnames}
        self.types = dict(zip((parameter.arg for parameter in tree.args.args), types, strict=True))
        self.loop_ends: list[ir.Block] = []
        for name, value in zip(self.types, function.args, strict=True):
            self.code.store(value, self.variables[name])
        self.run(tree.body)
        self.code.ret(_WORD(0))

    def run(self, statements: Sequence[ast.AST]) -> None:
        for statement in statements:
            self.visit(statement)

    def visit(self, node: ast.AST) -> Any:
        return getattr(self, f"_{type(node).__name__.lower()}")(node)

    def holds(self, node: ast.AST) -> ir.Value:
        return self.code.icmp_signed("!=", self.visit(node), _WORD(0))

    def place(self, node: Any) -> ir.Value:
        if isinstance(node, ast.Name):
            return self.variables[node.id]
        item = ir.IntType(8 * self.types[node.value.id].itemsize)
        start = self.code.inttoptr(self.visit(node.value), item.as_pointer())
        return self.code.gep(start, [self.visit(node.slice)])

    def store(self, target: ast.AST, value: ir.Value) -> None:
        place = self.place(target)
        self.code.store(self.code.trunc(value, place.type.pointee), place)

    def repeat(self, test: Callable[[], ir.Value], body: Callable[[], None]) -> None:
        top, inside, end = (self.code.append_basic_block() for _ in range(3))
        self.code.branch(top)
        self.code.position_at_end(top)
        self.code.cbranch(test(), inside, end)
        self.code.position_at_end(inside)
        self.loop_ends.append(end)
        body()
        self.code.branch(top)
        self.code.position_at_end(self.loop_ends.pop())

    def choose(self, test: ir.Value, *outcomes: Callable[[], ir.Value]) -> ir.Value:
        results = []
        with self.code.if_else(test) as branches:
            for branch, outcome in zip(branches, outcomes, strict=True):
                with branch:
                    results.append((outcome() or _WORD(0), self.code.block))
        chosen = self.code.phi(_WORD)
        for result in results:
            chosen.add_incoming(*result)
        return chosen

    def _expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):  # a docstring
            self.visit(node.value)

    def _assign(self, node: Any) -> None:
        if isinstance(node.value, ast.Tuple):
            values = [self.visit(value) for value in node.value.elts]
            for target, value in zip(node.targets[0].elts, values, strict=True):
                self.store(target, value)
        else:
            self.store(node.targets[0], self.visit(node.value))

    def _augassign(self, node: ast.AugAssign) -> None:
        self.store(node.target, self._binop(ast.BinOp(node.target, node.op, node.value)))

    def _if(self, node: ast.If) -> None:
        test = self.holds(node.test)
        self.choose(test, lambda: self.run(node.body), lambda: self.run(node.orelse))

    def _while(self, node: ast.While) -> None:
        self.repeat(lambda: self.holds(node.test), lambda: self.run(node.body))

    def _for(self, node: Any) -> None:
        given = [self.visit(argument) for argument in node.iter.args]
        start, stop, step = [*([_WORD(0)] if len(given) == 1 else []), *given, _WORD(1)][:3]

        def body() -> None:
            self.run(node.body)
            self.store(node.target, self.code.add(self.visit(node.target), step))

        self.store(node.target, start)
        self.repeat(lambda: self.code.icmp_signed("<", self.visit(node.target), stop), body)

    def _break(self, _: ast.Break) -> None:
        self.code.branch(self.loop_ends[-1])
        self.code.position_at_end(self.code.append_basic_block())

    def _return(self, node: Any) -> None:
        self.code.ret(self.visit(node.value))
        self.code.position_at_end(self.code.append_basic_block())

    def _constant(self, node: Any) -> ir.Value:
        return _WORD(int(node.value))

    def _name(self, node: ast.Name) -> ir.Value:
        if node.id in self.variables:
            return self.code.load(self.variables[node.id])
        return _WORD((self.globals[node.id] + 2**63) % 2**64 - 2**63)

    def _subscript(self, node: Any) -> ir.Value:
        widen = self.code.sext if self.types[node.value.id].kind == "i" else self.code.zext
        return widen(self.code.load(self.place(node)), _WORD)

    def _binop(self, node: ast.BinOp) -> ir.Value:
        operation = getattr(self.code, _ARITHMETIC[type(node.op)])
        return operation(self.visit(node.left), self.visit(node.right))

    def _unaryop(self, node: ast.UnaryOp) -> ir.Value:
        if isinstance(node.op, ast.Not):
            return self.code.zext(self.code.not_(self.holds(node.operand)), _WORD)
        operation = self.code.neg if isinstance(node.op, ast.USub) else self.code.not_
        return operation(self.visit(node.operand))

    def _compare(self, node: ast.Compare) -> ir.Value:
        (sign,), (right,) = node.ops, node.comparators
        truth = self.code.icmp_signed(_SIGNS[type(sign)], self.visit(node.left), self.visit(right))
        return self.code.zext(truth, _WORD)

    def _boolop(self, node: ast.BoolOp) -> ir.Value:
        first, *rest = node.values
        value, later = self.visit(first), ast.BoolOp(node.op, rest) if rest[1:] else rest[0]
        settled = self.code.icmp_signed(
            "!=" if isinstance(node.op, ast.Or) else "==", value, _WORD(0)
        )
        return self.choose(settled, lambda: value, lambda: self.visit(later))

    def _ifexp(self, node: ast.IfExp) -> ir.Value:
        test = self.holds(node.test)
        return self.choose(test, lambda: self.visit(node.body), lambda: self.visit(node.orelse))

    def _call(self, node: Any) -> ir.Value:
        if node.func.id == "address":
            return self.code.ptrtoint(self.place(ast.Subscript(*node.args)), _WORD)
        arguments = [self.visit(argument) for argument in node.args]
        called = self.globals.get(node.func.id)
        if not hasattr(called, "function"):
            return getattr(_Primitives(self.code), node.func.id)(*arguments)
        types = [self.types.get(getattr(argument, "id", "")) for argument in node.args]
        called.check_types(types)  # type: ignore[union-attr]
        helper = _Translator(self.code.module, called.function, types).code.function  # type: ignore[union-attr]
        helper.linkage = "internal"
        helper.attributes.add("alwaysinline")
        return self.code.call(helper, arguments)


class _Primitives:
    def __init__(self, code: ir.IRBuilder) -> None:
        self.code = code

    def min(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return call_intrinsic(self.code, "smin.i64", _WORD, a, b)

    def max(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return call_intrinsic(self.code, "smax.i64", _WORD, a, b)

    def byte_at(self, address: ir.Value) -> ir.Value:
        return self.code.zext(self._load(address, _BYTE), _WORD)

    def word_at(self, address: ir.Value) -> ir.Value:
        return self._load(address, _WORD)

    def set_byte(self, address: ir.Value, value: ir.Value) -> None:
        self.code.store(self.code.trunc(value, _BYTE), pointer(self.code, address))

    def copy(self, target: ir.Value, source: ir.Value, size: ir.Value) -> None:
        operands = pointer(self.code, target), pointer(self.code, source), size, ir.IntType(1)(0)
        call_intrinsic(self.code, "memcpy.p0.p0.i64", ir.VoidType(), *operands)

    def prefetch(self, address: ir.Value) -> None:
        prefetch(self.code, address, nearness=3)

    def bytes_between(self, address: ir.Value, low: ir.Value, high: ir.Value) -> ir.Value:
        above_low = self.code.sub(self._load(address, ir.VectorType(_BYTE, 64)), self._spread(low))
        inside = self.code.icmp_unsigned("<=", above_low, self._spread(self.code.sub(high, low)))
        return self.code.bitcast(inside, _WORD)

    def trailing_zeros(self, word: ir.Value) -> ir.Value:
        return self.code.cttz(word, ir.IntType(1)(0))

    def swap_bytes(self, word: ir.Value) -> ir.Value:
        return self.code.bswap(word)

    def add_floats(self, a: ir.Value, b: ir.Value) -> ir.Value:
        floats = (self.code.bitcast(bits, ir.DoubleType()) for bits in (a, b))
        return self.code.bitcast(self.code.fadd(*floats), _WORD)

    def folded_product(self, a: ir.Value, b: ir.Value) -> ir.Value:
        product = self.code.mul(self.code.zext(a, _DOUBLE_WORD), self.code.zext(b, _DOUBLE_WORD))
        high = self.code.lshr(product, _DOUBLE_WORD(64))
        return self.code.trunc(self.code.xor(product, high), _WORD)

    def _spread(self, byte: ir.Value) -> ir.Value:
        return broadcast(self.code, self.code.trunc(byte, _BYTE), 64)

    def _load(self, address: ir.Value, kind: ir.Type) -> ir.Value:
        return self.code.load(pointer(self.code, address), align=1, typ=kind)
