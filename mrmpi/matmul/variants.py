"""The thesis's algorithm and its eight variants: who gets what, in which round. It touches no data.

Blocks have m entries, q of them lie along a side, and K groups of block products run in each round.
In round r, reducer (i, j, k) adds A[i, h]·B[h, j] to its sum, with h = (i + j + rK + k) mod q.
A matrix that is not square counts as the square on the longest side, less the blocks that it lacks.
"""

from dataclasses import dataclass
from enum import Enum
from math import isqrt, prod
from typing import NamedTuple

from mrmpi.errors import InputError
from mrmpi.io.grid import DEFAULT_EDGE, Grid, Shape, ceil_div
from mrmpi.kernels.arrays import Array
from mrmpi.matmul.schedule import A

DEFAULT_LOCAL_WORDS = 1 << 20
MAX_ROUNDS = 10_000


class Choices(NamedTuple):
    level: int  # 1: only reducers; 2: mappers re-key; 3: blocks from input to sum
    piped: bool  # whether operands pass from round to round, or come afresh from the input
    by_block: bool  # whether a record is a block, or one entry


CHOICES = {
    "a": Choices(1, piped=True, by_block=False),
    "b": Choices(1, piped=True, by_block=True),
    "c": Choices(2, piped=True, by_block=False),
    "d": Choices(2, piped=True, by_block=True),
    "e": Choices(2, piped=False, by_block=False),
    "f": Choices(2, piped=False, by_block=True),
    "d-prime": Choices(3, piped=True, by_block=True),
    "f-prime": Choices(3, piped=False, by_block=True),
}


@dataclass(frozen=True)
class Variant:
    """One of the thesis's variants. By default m is 2²⁰, and M is the size of one matrix.

    A round fails if it takes more than `bound` times m or M. With `materialize`, each round's
    output goes to a store. `partitions` fixes their number in every round.
    """

    name: str = "f-prime"
    m: int | None = None
    M: int | None = None
    bound: float | None = None
    materialize: bool = False
    partitions: int | None = None

    def __post_init__(self) -> None:
        if self.name not in CHOICES:
            raise InputError(f"there is no variant '{self.name}'; choose from {', '.join(CHOICES)}")
        if self.m is not None and self.m < 2:
            raise InputError(f"m must be at least 2, so that a reducer can add; it is {self.m}")


class Kind(Enum):
    STAND_IN, BLOCKS, MULTIPLY, ENTRIES, SUM = "stand-in", "blocks", "multiply", "entries", "sum"


class Round(NamedTuple):
    kind: Kind
    number: int  # among those of its kind, from 0
    records: int  # that come in: exactly so many if the matrices are square, else at most
    cells: int  # the entries in one record
    largest_group: int  # in records
    partial_sums: int = 0  # among the records of a product round

    @property
    def name(self) -> str:
        counted = self.kind in (Kind.MULTIPLY, Kind.SUM)
        return f"{self.kind.value} {self.number + 1}" if counted else self.kind.value


class Scheme(NamedTuple):
    choices: Choices
    sides: tuple[int, int, int]  # the rows of A, its columns, and the columns of B
    m: int
    M: int
    edge: int
    q: int
    K: int

    @classmethod
    def of(cls, variant: Variant, sides: tuple[int, int, int]) -> Scheme:
        """
        >>> scheme = Scheme.of(Variant("c", 2**4, 2**30), (4096, 4096, 4096))
        >>> scheme.K, scheme.reducers, scheme.multiply_rounds, scheme.sum_rounds
        (64, 67108864, 16, 2)
        """
        if not min(sides):
            raise InputError("a variant needs matrices that are not empty")
        side, m = max(sides), variant.m or DEFAULT_LOCAL_WORDS
        if (total := side**2 if variant.M is None else variant.M) < side**2:
            raise InputError(f"M must hold one matrix, of {side}² = {side**2} words; it is {total}")
        q = ceil_div(side, edge := min(isqrt(m), side))
        scheme = cls(CHOICES[variant.name], sides, m, total, edge, q, min(total // side**2, q))
        if scheme.multiply_rounds > MAX_ROUNDS or 3 * scheme.reducers * edge**2 >= 2**63:
            raise InputError(
                f"that takes {scheme.multiply_rounds} rounds of {scheme.reducers} reducers, and "
                f"the limits are {MAX_ROUNDS} rounds and 2^61 entries in one; change m or M"
            )
        return scheme

    @property
    def reducers(self) -> int:
        return self.q**2 * self.K

    @property
    def multiply_rounds(self) -> int:
        return ceil_div(self.q, self.K)

    @property
    def sum_rounds(self) -> int:
        return len(self.summands) - 1

    @property
    def summands(self) -> list[int]:
        """How many partial sums each entry has before each sum round, and after the last."""
        counts = [self.K]
        while counts[-1] > 1:
            counts.append(ceil_div(counts[-1], self.m))
        return counts

    @property
    def shapes(self) -> tuple[Shape, Shape, Shape]:
        rows, inner, columns = self.sides
        return (rows, inner), (inner, columns), (rows, columns)

    @property
    def sums_blocks(self) -> bool:
        return self.choices.level == 3

    @property
    def block(self) -> Shape:
        """What the result is written in: the sum's own blocks, unless those are small."""
        whole = self.sums_blocks and 2 * self.edge >= DEFAULT_EDGE
        return (self.edge, self.edge) if whole else (DEFAULT_EDGE, DEFAULT_EDGE)

    def groups_in(self, round_number: int) -> int:
        return min(self.K, self.q - round_number * self.K)

    def reducer(self, i: Array, j: Array, k: Array | int) -> Array:
        number: Array = (i * self.q + j) * self.K + k
        return number

    def place(self, reducers: Array) -> tuple[Array, Array, Array]:
        """The inverse of `reducer`."""
        blocks = reducers // self.K
        return blocks // self.q, blocks % self.q, reducers - blocks * self.K

    def inner_block(self, reducers: Array, round_number: int) -> Array:
        i, j, k = self.place(reducers)
        h: Array = (i + j + round_number * self.K + k) % self.q
        return h

    def taker(self, operand: int, row: Array, column: Array, round_number: int, k: int) -> Array:
        """The reducer that needs a block of A or B in its k-th group of a round."""
        group = round_number * self.K + k
        if operand == A:
            return self.reducer(row, (column - row - group) % self.q, k)
        return self.reducer((row - column - group) % self.q, column, k)

    def next_taker(self, operand: int, reducers: Array) -> Array:
        i, j, k = self.place(reducers)
        if operand == A:
            return self.reducer(i, (j - self.K) % self.q, k)
        return self.reducer((i - self.K) % self.q, j, k)

    def rounds(self) -> list[Round]:
        level, _, by_block = self.choices
        area = self.edge**2
        entries = [prod(shape) for shape in self.shapes]
        blocks = [Grid(shape, (self.edge, self.edge)).blocks for shape in self.shapes]
        (a, b, c), cells = (blocks, area) if by_block else (entries, 1)
        partial_sums = min(self.K, ceil_div(self.sides[1], self.edge))
        rounds = [Round(Kind.STAND_IN, 0, sum(entries[:2]), 1, 1)] * (level == 1)
        rounds += [Round(Kind.BLOCKS, 0, sum(entries[:2]), 1, area)] * (by_block and level < 3)
        for r in range(self.multiply_rounds):
            sums, group = c * partial_sums * (r > 0), (2 + (r > 0)) * area // cells
            records = (a + b) * self.groups_in(r) + sums
            rounds.append(Round(Kind.MULTIPLY, r, records, cells, group, sums))
        rounds += [Round(Kind.ENTRIES, 0, c * partial_sums, area, 0)] * (by_block and level == 2)
        c, cells = (blocks[2], area) if self.sums_blocks else (entries[2], 1)
        for r, count in enumerate(self.summands[:-1]):
            rounds.append(
                Round(Kind.SUM, r, c * min(count, partial_sums), cells, min(count, self.m))
            )
        return rounds
