"""The kernel generator: machine code for one semiring's block product, on one processor.

The code holds a few rows by a few vectors of the result in registers while it walks the inner
dimension.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from mrmpi.kernels.expression import Expression, trace
from mrmpi.kernels.lanes import Lanes
from mrmpi.kernels.machine import Processor, call_intrinsic, load, pointer, prefetch

_ROWS = 6
_INDEX, _INT32 = ir.IntType(64), ir.IntType(32)


class MicroKernel:
    """`run(c, c_stride, a, a_stride, strips, rows, columns, depth)` does c ⊕= a ⊗ strips.

    `c`, `a` and `strips` are addresses; strides count elements, and rows are contiguous.
    `strips` is B cut into pieces of `depth` by `strip_width`, stored one after another. It is
    fastest with a B of `depth` by `span`.
    """

    def __init__(
        self, add: Expression, multiply: Expression, dtype: np.dtype[Any], processor: Processor
    ) -> None:
        self.strip_width = processor.vectors_per_row * processor.vector_bytes // dtype.itemsize
        # What is packed of B stays in the second-level cache, unless the third can feed the loop.
        is_narrow = self.strip_width * dtype.itemsize <= 64
        self.depth, packed_bytes = (1024, 2 << 20) if is_narrow else (512, 512 << 10)
        self.span = packed_bytes // (self.depth * dtype.itemsize)
        self.run = load(generate(add, multiply, dtype, processor).globals["product"], processor)


def generate(
    add: Expression,
    multiply: Expression,
    dtype: np.dtype[Any],
    processor: Processor,
    *,
    stacked: bool = False,
) -> ir.Module:
    """The LLVM module that defines `product`, the function that `MicroKernel` describes.

    If `stacked`, a last argument counts small products that lie one after another. Their B is not
    cut into strips, and up to one strip's width beyond the last is read.
    """
    module = ir.Module()
    module.triple = processor.triple
    signature = ir.FunctionType(ir.VoidType(), [_INDEX] * (8 + stacked))
    function = ir.Function(module, signature, "product")
    c, c_stride, a, a_stride, strips, rows, columns, depth, *count = function.args
    code = ir.IRBuilder(function.append_basic_block())
    lanes = Lanes(code, dtype, processor.vector_bytes // dtype.itemsize)
    memory, height = _Memory(lanes), _ROWS
    if processor.has_spare_multipliers and dtype.kind == "f" and multiply == trace(np.add):
        # That rounds just the same. LLVM must not know the 1, or it would make a sum of it again.
        lanes.one = lanes.broadcast(
            code.uitofp(code.icmp_signed(">", rows, _INDEX(0)), lanes.element)
        )
        height -= processor.vectors_per_row == 2  # It takes one of 16 registers.
    offsets = [_INDEX(vector * lanes.width) for vector in range(processor.vectors_per_row)]
    strip_width = _INDEX(len(offsets) * lanes.width)

    def multiply_rows(top: ir.Value, _: Sequence[ir.Value]) -> list[ir.Value]:
        # Rows past the end repeat the last one: they store the same values to the same place.
        last = code.sub(rows, _INDEX(1))
        wanted = [code.add(top, _INDEX(row)) for row in range(height)]
        clamped = [code.select(code.icmp_signed("<", row, last), row, last) for row in wanted]
        a_rows = [memory.at(a, code.mul(row, a_stride)) for row in clamped]
        c_rows = [memory.at(c, code.mul(row, c_stride)) for row in clamped]

        def multiply_strip(left: ir.Value, _: Sequence[ir.Value]) -> list[ir.Value]:
            strip = memory.at(strips, left if stacked else code.mul(left, depth))
            starts = [code.add(left, offset) for offset in offsets]
            masks = [memory.first_lanes(code.sub(columns, start)) for start in starts]
            cells = [memory.at(row, start) for row in c_rows for start in starts]
            for cell in cells:
                prefetch(code, memory.at(cell, strip_width), nearness=2)

            def step(h: ir.Value, sums: Sequence[ir.Value]) -> list[ir.Value]:
                b_row = memory.at(strip, code.mul(h, columns if stacked else strip_width))
                ys = [memory.load(memory.at(b_row, offset), lanes.vector) for offset in offsets]
                updated, place = list[ir.Value](), _opaque(code, h)
                for a_row in a_rows:
                    x = lanes.broadcast(memory.load(memory.at(a_row, place), lanes.element))
                    for y in ys:
                        term = lanes.apply(multiply, x, y)
                        updated.append(lanes.apply(add, sums[len(updated)], term))
                return updated

            places = list(zip(cells, masks * height, strict=True))
            before = [memory.load_masked(*place) for place in places]
            after = _loop(code, depth, _INDEX(1), step, before)
            is_whole = code.icmp_signed("<=", code.add(left, strip_width), columns)
            with code.if_else(is_whole) as branches:  # Masked stores are slow on AMD.
                for branch, is_masked in zip(branches, (False, True), strict=True):
                    with branch:
                        for total, (cell, mask) in zip(after, places, strict=True):
                            memory.store(total, cell, mask if is_masked else None)
            return []

        return _loop(code, columns, strip_width, multiply_strip)

    def multiply_next(_: ir.Value, addresses: Sequence[ir.Value]) -> list[ir.Value]:
        nonlocal c, a, strips
        c, a, strips = addresses
        _loop(code, rows, _INDEX(height), multiply_rows)
        sizes = code.mul(rows, c_stride), code.mul(rows, a_stride), code.mul(depth, columns)
        return list(map(memory.at, addresses, sizes, strict=True))

    if stacked:
        _loop(code, count[0], _INDEX(1), multiply_next, [c, a, strips])
    else:
        _loop(code, rows, _INDEX(height), multiply_rows)
    code.ret_void()
    return module


def _loop(
    code: ir.IRBuilder,
    stop: ir.Value,
    stride: ir.Value,
    body: Callable[[ir.Value, Sequence[ir.Value]], list[ir.Value]],
    carried: Sequence[ir.Value] = (),
) -> list[ir.Value]:
    """Emit `for index in range(0, stop, stride): carried = body(index, carried)`, for stop > 0."""
    entry, top, done = code.block, code.append_basic_block(), code.append_basic_block()
    code.branch(top)
    code.position_at_end(top)
    first = [_INDEX(0), *carried]
    index, *current = variables = [code.phi(value.type) for value in first]
    results = body(index, current)
    following = code.add(index, stride)
    for variable, initial, later in zip(variables, first, [following, *results], strict=True):
        variable.add_incoming(initial, entry)
        variable.add_incoming(later, code.block)
    code.cbranch(code.icmp_signed("<", following, stop), top, done)
    code.position_at_end(done)
    return results


def _opaque(code: ir.IRBuilder, index: ir.Value) -> ir.Value:
    """The same number. LLVM would otherwise keep a pointer for each row, and advance them all."""
    return code.asm(ir.FunctionType(_INDEX, [_INDEX]), "", "=r,0", [index], side_effect=False)


class _Memory:
    """Loads and stores at integer addresses, which need only the alignment of one element."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes, self.code, self.itemsize = lanes, lanes.builder, lanes.dtype.itemsize
        self.suffix = f"v{lanes.width}{lanes.element.intrinsic_name}.p0"

    def at(self, address: ir.Value, elements: ir.Value) -> ir.Value:
        return self.code.add(address, self.code.mul(elements, _INDEX(self.itemsize)))

    def first_lanes(self, count: ir.Value) -> ir.Value:
        numbers = ir.VectorType(_INT32, self.lanes.width)(list(range(self.lanes.width)))
        limit = self.lanes.broadcast(self.code.trunc(count, _INT32))
        return self.code.icmp_signed("<", numbers, limit)

    def load(self, address: ir.Value, kind: ir.Type) -> ir.Value:
        return self.code.load(pointer(self.code, address), align=self.itemsize, typ=kind)

    def load_masked(self, address: ir.Value, mask: ir.Value) -> ir.Value:
        vector = self.lanes.vector
        operands = pointer(self.code, address), _INT32(self.itemsize), mask, vector(None)
        return call_intrinsic(self.code, f"masked.load.{self.suffix}", vector, *operands)

    def store(self, value: ir.Value, address: ir.Value, mask: ir.Value | None) -> None:
        if mask is None:
            self.code.store(value, pointer(self.code, address), align=self.itemsize)
            return
        operands = value, pointer(self.code, address), _INT32(self.itemsize), mask
        call_intrinsic(self.code, f"masked.store.{self.suffix}", ir.VoidType(), *operands)
