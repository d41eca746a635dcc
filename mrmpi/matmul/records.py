"""The mappers and reducers of the thesis's variants. Each takes a batch of many records.

A record is `(key, (slot, payload))`, and its payload is one block or one entry. The slot says what
that is to its key: for a product, which of A, B and C, and for an entry where in its block.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from mrmpi.blocks import one_block
from mrmpi.io.grid import Grid, Shape, ceil_div, shape_of
from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.kernels.arrays import Array, divide
from mrmpi.kernels.casting import narrow
from mrmpi.kernels.columns import Column, take
from mrmpi.kernels.groups import Groups
from mrmpi.matmul.schedule import A, B, C
from mrmpi.matmul.variants import Scheme

Batches = Iterator[Column]
_STACKED_EDGE = 128  # Up to this, a call for each block would cost more than its product.


def _wide(numbers: Array) -> Array:
    return numbers.astype(np.int64)


@dataclass
class Records:
    scheme: Scheme
    arithmetic: Arithmetic
    threads: int
    entries_at_once: int

    def __post_init__(self) -> None:
        scheme = self.scheme
        self._edge, self._area, self._q = scheme.edge, scheme.edge**2, scheme.q
        self._slots = 1 if scheme.choices.by_block else self._area  # for each of A, B and C
        self._items = self._q**2 * (1 if scheme.sums_blocks else self._area)  # that are summed

    # Input. Its keys number the blocks of A and then those of B.

    def of_input(self, operand: int, corner: Shape, lanes: Array) -> Batches:
        """For a region of whole blocks, from the block at `corner` on."""
        edge, counts = self._edge, [ceil_div(extent, self._edge) for extent in lanes.shape]
        padded = self.arithmetic.zeros((counts[0] * edge, counts[1] * edge))
        padded[: lanes.shape[0], : lanes.shape[1]] = lanes
        stack = padded.reshape(counts[0], edge, counts[1], edge).swapaxes(1, 2)
        i, j = np.indices(counts).reshape(2, -1) + np.array(corner)[:, None]
        keys = narrow((operand * self._q + i) * self._q + j, 2 * self._q**2)
        as_blocks = self.scheme.sums_blocks
        return self._records(keys, operand, i, j, stack.reshape(-1, edge, edge), as_blocks)

    def keyed_by_entry(self, batch: Column) -> Column:
        keys, (slots, entries) = batch
        numbers = _wide(keys) * self._area + slots % _wide(np.array(self._area))
        return narrow(numbers, 2 * self._q**2 * self._area), entries

    def stand_in(self, groups: Groups) -> Column:
        """The inverse of `keyed_by_entry`."""
        blocks, offsets = divide(_wide(groups.keys), self._area)
        slots = narrow(blocks // self._q**2 * self._area + offsets, 3 * self._area)
        return narrow(blocks, 2 * self._q**2), (slots, groups.values)

    def gather_blocks(self, groups: Groups) -> Column:
        slots, entries = groups.values
        operands = _wide(groups.keys) // self._q**2
        stack = self.arithmetic.zeros((len(groups), self._edge, self._edge))
        bases = (np.arange(len(groups)) - operands) * self._area
        stack.reshape(-1)[np.repeat(bases, groups.sizes) + _wide(slots)] = entries
        return groups.keys, (narrow(operands, 3), stack)

    # Products. Their keys number the reducers.

    def replicate(self, round_number: int, batch: Column) -> Batches:
        scheme = self.scheme
        for operand in A, B:
            keys, values = _where(batch, _wide(batch[0]) // self._q**2 == operand)
            row, column = divide(_wide(keys) - operand * self._q**2, self._q)
            for k in range(scheme.groups_in(round_number)):
                takers = scheme.taker(operand, row, column, round_number, k)
                yield narrow(takers, scheme.reducers), values

    def pass_on(self, round_number: int, batch: Column) -> Batches:
        """Move operands to their reducers in this round. Partial sums stay where they are."""
        scheme, roles = self.scheme, _wide(batch[1][0]) // self._slots
        for role in A, B:
            keys, values = _where(batch, roles == role)
            takers = narrow(scheme.next_taker(role, _wide(keys)), scheme.reducers)
            yield _where((takers, values), _wide(keys) % scheme.K < scheme.groups_in(round_number))
        yield _where(batch, roles == C)

    def multiply(self, round_number: int, groups: Groups) -> Batches:
        scheme, reducers, roles = self.scheme, _wide(groups.keys), _wide(groups.values[0])
        roles //= self._slots
        owners = groups.owners
        has = np.zeros((3, len(groups)), bool)
        has[roles, owners] = True
        summed = has[C] | (paired := has[A] & has[B])

        def stack_of(role: int, wanted: Array) -> Array:
            rows = np.flatnonzero((roles == role) & wanted[owners])
            places = (np.cumsum(wanted) - 1)[owners[rows]]
            return self._stack(take(groups.values, rows), places, int(wanted.sum()), role)

        sums, inner = stack_of(C, summed), scheme.inner_block(reducers, round_number)
        # A semiring's zero need not cancel a product, so the padding of the last block is cut off.
        depths = np.minimum(self._edge, scheme.sides[1] - inner * self._edge)
        for depth in np.unique(depths[paired]).tolist():
            chosen = paired & (depths == depth)
            some = _where(sums, chosen[summed])
            self._accumulate(
                some, stack_of(A, chosen)[:, :, :depth], stack_of(B, chosen)[:, :depth]
            )
            if some is not sums:
                sums[chosen[summed]] = some
        i, j, _ = scheme.place(reducers[summed])
        yield from self._records(groups.keys[summed], C, i, j, sums, scheme.choices.by_block)
        if scheme.choices.piped and round_number + 1 < scheme.multiply_rounds:
            yield _where((groups.keys[owners], groups.values), roles != C)

    # Sums. Their keys number the blocks or the entries of C, and their slots the partial sums.

    def as_summands(self, batch: Column) -> Batches:
        reducers, (slots, payloads) = batch
        blocks, k = divide(_wide(reducers), self.scheme.K)
        k = narrow(k, self.scheme.K)
        if not self.scheme.choices.by_block:
            items = (blocks - C) * self._area + _wide(slots)
            yield narrow(items, self._items), (k, payloads)
        elif self.scheme.sums_blocks:
            yield narrow(blocks, self._items), (k, payloads)
        else:
            yield from self._summands_by_entry(blocks, k, payloads)

    def key_for_sum(self, round_number: int, batch: Column) -> Column:
        if (sums := self.scheme.summands[round_number + 1]) == 1:
            return batch
        items, (k, payloads) = batch
        which, slots = divide(_wide(k), self.scheme.m)
        keys = narrow(_wide(items) * sums + which, self._items * sums)
        return keys, (narrow(slots, self.scheme.m), payloads)

    def add(self, round_number: int, groups: Groups) -> Column:
        slots, payloads = groups.values
        terms = self.arithmetic.zeros((int(slots.max()) + 1, len(groups), *payloads.shape[1:]))
        places = _wide(slots) * len(groups) + groups.owners
        terms.reshape(-1, *payloads.shape[1:])[places] = payloads
        items, k = divide(_wide(groups.keys), sums := self.scheme.summands[round_number + 1])
        # In order of k, whatever order they came in, so that every run rounds alike.
        return narrow(items, self._items), (narrow(k, sums), reduce(self.arithmetic.add, terms))

    # The result. It leaves the model here, to be written in blocks.

    def whole_blocks(self, grid: Grid, batch: Column) -> Batches:
        for number, lanes in zip(batch[0].tolist(), batch[1][1], strict=True):
            i, j = divmod(number, self._q)
            rows, columns = shape_of(grid.region(i, j))
            yield one_block(i, j, self.arithmetic.decode(lanes[:rows, :columns]))

    def key_for_result(self, grid: Grid, batch: Column) -> Batches:
        items, (k, payloads) = batch
        parts = self._summands_by_entry(_wide(items), k, payloads) if payloads.ndim > 1 else [batch]
        height, width = grid.block
        for items, (_, entries) in parts:
            blocks, offsets = divide(_wide(items), self._area)
            (i, j), (y, x) = divide(blocks, self._q), divide(offsets, self._edge)
            i, y = divide(i * self._edge + y, height)
            j, x = divide(j * self._edge + x, width)
            keys = narrow(i * grid.counts[1] + j, grid.blocks)
            yield keys, (narrow(y * width + x, height * width), entries)

    def assemble(self, grid: Grid, groups: Groups) -> Batches:
        for number, (places, entries) in groups:
            lanes = self.arithmetic.zeros(grid.block)
            lanes.reshape(-1)[places] = entries
            rows, columns = shape_of(grid.region(*grid.position(number)))
            assert len(entries) == rows * columns
            yield one_block(*grid.position(number), self.arithmetic.decode(lanes[:rows, :columns]))

    def _accumulate(self, sums: Array, a: Array, b: Array) -> None:
        if self._edge <= _STACKED_EDGE:
            self.arithmetic.accumulate_stacks(sums, a, b)
            return
        for total, left, right in zip(sums, a, b, strict=True):
            self.arithmetic.accumulate(total, left, right, self.threads)

    def _stack(self, values: Column, places: Array, count: int, role: int) -> Array:
        slots, payloads = values
        if payloads.ndim > 1 and len(payloads) == count:
            blocks: Array = payloads
            return blocks
        stack = self.arithmetic.zeros((count, self._edge, self._edge))
        if payloads.ndim > 1:
            stack[places] = payloads
        else:
            stack.reshape(-1)[(places - role) * self._area + _wide(slots)] = payloads
        return stack

    def _records(
        self, keys: Array, role: int, i: Array, j: Array, stack: Array, as_blocks: bool
    ) -> Batches:
        if as_blocks:
            yield keys, (np.full(len(keys), role, np.uint8), stack)
            return
        for owners, offsets, entries in self._entries(role, i, j, stack):
            yield keys[owners], (narrow(role * self._area + offsets, 3 * self._area), entries)

    def _summands_by_entry(self, blocks: Array, k: Array, stack: Array) -> Batches:
        for owners, offsets, entries in self._entries(C, *divide(blocks, self._q), stack):
            items = narrow(blocks[owners] * self._area + offsets, self._q**2 * self._area)
            yield items, (k[owners], entries)

    def _entries(self, role: int, i: Array, j: Array, stack: Array) -> Batches:
        """Each entry but the padding, with its block's place in the stack and its own in that."""
        (rows, columns), edge, flat = self.scheme.shapes[role], self._edge, stack.reshape(-1)
        for start in range(0, len(flat), self.entries_at_once):
            entries = flat[start : start + self.entries_at_once]
            owners, offsets = divide(np.arange(start, start + len(entries)), self._area)
            batch: Column = owners, offsets, entries
            if rows % edge or columns % edge:
                y, x = divide(offsets, edge)
                inside = (i[owners] * edge + y < rows) & (j[owners] * edge + x < columns)
                batch = take(batch, inside)
            yield batch


def _where(batch: Column, wanted: Array) -> Column:
    return batch if wanted.all() else take(batch, wanted)
