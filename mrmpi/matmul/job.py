"""A product from start to end: open, plan, multiply, check and commit."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from mrmpi.blocks import filled_type
from mrmpi.context import Context
from mrmpi.dataset import Dataset
from mrmpi.errors import BudgetError, InputError
from mrmpi.io.formats import Location, PathName
from mrmpi.io.grid import Grid, Shape
from mrmpi.io.matrix import ArrayMatrix, Matrix, Source, Transposed
from mrmpi.io.output import disk_bytes, require_disk_and_scratch
from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.kernels.arrays import Array, DType
from mrmpi.kernels.blas import blas_threads
from mrmpi.kernels.casting import numeric_type
from mrmpi.kernels.semirings import Operands, Semiring, as_semiring
from mrmpi.matmul.cluster import Cluster
from mrmpi.matmul.operands import detect_underflow, magnitude
from mrmpi.matmul.places import shared_folder, temporary
from mrmpi.matmul.schedule import A, B
from mrmpi.matmul.summation import Summation
from mrmpi.sizes import format_bytes
from mrmpi.writer import MatrixWriter

Progress = Callable[[int, int], None]  # gets the rounds done, and their total
_TYPICAL_MAGNITUDES = 2**25, 1  # Before integers are read, they are taken to need 8-byte lanes.


class Factor(NamedTuple):
    source: Source
    transposed: bool = False

    @property
    def view(self) -> Source:
        """As the product sees it. If it is no `Matrix`, this tells only its shape and type."""
        if not self.transposed:
            return self.source
        if isinstance(self.source, Matrix):
            return Transposed(self.source)
        view = copy.copy(self.source)
        view.shape = view.shape[::-1]
        return view


class Needs(Protocol):
    """What every kind of plan has."""

    @property
    def arithmetic(self) -> Arithmetic: ...
    @property
    def block(self) -> Shape: ...
    @property
    def disk_bytes(self) -> int: ...
    @property
    def scratch_bytes(self) -> int: ...


class Product[P: Needs](ABC):
    """One step of a `Chain`, which has checked the shapes and the output.

    Every method is collective. With `discard`, the result lives on disk only to be checked.
    """

    def __init__(
        self,
        mr: Context,
        a: Any,
        b: Any,
        out: PathName | None,
        semiring: str | Semiring,
        *,
        dtype: Any = None,
        block: int | None = None,
        strassen: bool = False,
        overwrite: bool = False,
        discard: bool = False,
        is_intermediate: bool = False,
        cluster: Cluster | None = None,
    ) -> None:
        self.cluster = cluster
        self.coverage: str | None = None  # what was verified
        self._mr, self._block, self._overwrite, self._discard = mr, block, overwrite, discard
        self._dtype = None if dtype is None else numeric_type(dtype)
        self._strassen, self._is_intermediate = strassen, is_intermediate
        self.semiring = as_semiring(semiring)
        self._factors = [
            given if isinstance(given, Factor) else Factor(mr.open_matrix(given, name))
            for given, name in ((a, "A"), (b, "B"))
        ]
        self.sources = a, b = self._factors[A].view, self._factors[B].view
        self.shape: Shape = a.shape[0], b.shape[1]
        self._target = None if out is None else Location.parse(out)
        if out is None and discard:
            self._target = Location.parse(temporary(mr, None, ".npy"))
        mr.depends_on(data=[strassen, *(factor.transposed for factor in self._factors)])
        for source in self.sources:
            mr.depends_on(*source.stamped, data=source.contents())
        mr.depends_on(data=(self.semiring.description(), str(self._dtype), block, str(out)))
        self.plan: P = self._agreed(self.forecast(mr.size))
        mr.note(a=a, b=b, semiring=self.semiring.name)

    def forecast(self, ranks: int) -> P:
        """The plan that the headers allow, before any entry is read."""
        arithmetic = self._arithmetic(lambda: _TYPICAL_MAGNITUDES, lambda _: False)
        return self._plan(self.sources, arithmetic, ranks)

    def run(self, *, verify: bool = False, progress: Progress = lambda *_: None) -> Array | None:
        with ExitStack() as drafts:
            operands = self._prepare(drafts)
            if self._target is None:
                array = self._collect(operands, progress)
                if verify:
                    self._verify(operands, ArrayMatrix("the result", array))
                return array
            writer = self._write(operands, drafts, progress, cached=verify)
            if verify:
                self._verify(operands, writer.finish())
            if not self._discard:
                writer.commit()
        return None

    def kept(self, drafts: ExitStack, *, verify: bool, progress: Progress) -> Matrix:
        """The result, which is never committed, and lasts as long as `drafts`."""
        with ExitStack() as copies:
            operands = self._prepare(copies)
            result = self._write(operands, drafts, progress, cached=True).finish()
            if verify:
                self._verify(operands, result)
        return result

    def _prepare(self, drafts: ExitStack) -> list[Matrix]:
        mr = self._mr
        mr.once(self._require_disk)
        if (threads := mr.once(lambda: mr.threads)) != mr.threads and mr.stats.resumed_rounds:
            drafts.enter_context(blas_threads(threads))  # as at the first launch
        a, b = operands = self._readable_operands(drafts)
        arithmetic = self._arithmetic(
            lambda: self._magnitudes(a, b),
            lambda lane: detect_underflow(mr, a, lane) or detect_underflow(mr, b, lane),
        )
        self.plan = self._agreed(self._plan(operands, arithmetic, mr.size))
        return operands

    def _write(
        self, operands: Sequence[Matrix], drafts: ExitStack, progress: Progress, *, cached: bool
    ) -> MatrixWriter:
        assert self._target is not None
        writer = self._mr.create_matrix(
            self._target.name,
            self.shape,
            self.plan.arithmetic.result,
            self.plan.block,
            fill=self._fill(),
            overwrite=self._overwrite,
            cached=cached,
        )
        self._compute(operands, progress, drafts.enter_context(writer).write)
        return writer

    @abstractmethod
    def _plan(self, sources: Sequence[Source], arithmetic: Arithmetic, ranks: int) -> P: ...

    @abstractmethod
    def _agreed(self, plan: P) -> P:
        """With what a resumed product must keep from its first launch."""

    @abstractmethod
    def _compute(
        self, operands: Sequence[Matrix], progress: Progress, finish: Callable[[Dataset], None]
    ) -> None:
        """Give the blocks of the result to `finish`, in one or more datasets."""

    @abstractmethod
    def _describe_summation(self) -> Summation: ...

    def _is_awkward(self, operand: int, source: Source) -> bool:
        """Whether it is better copied before it is read."""
        return not isinstance(source, Matrix)

    def _require_disk(self) -> None:
        mr, plan = self._mr, self.plan
        spills = plan.scratch_bytes // mr.hosts
        require_disk_and_scratch(
            shared_folder(mr, self._target), plan.disk_bytes, mr.scratch, spills
        )

    def _collect(self, operands: Sequence[Matrix], progress: Progress) -> Array:
        array = np.empty(self.shape, self.plan.arithmetic.result)
        grid = Grid.of(self.shape, self.plan.block)

        def paste(blocks: Dataset) -> None:
            for position, block in blocks.collect():
                array[grid.region(*position)] = block

        self._compute(operands, progress, paste)
        return array

    def _verify(self, operands: Sequence[Matrix], result: Matrix) -> None:
        from mrmpi.matmul.verification.choice import create_check
        from mrmpi.matmul.verification.driver import verify_product

        summation = self._describe_summation()
        check = create_check(self._mr, operands, self.semiring, self.plan.arithmetic, summation)
        self.coverage = verify_product(self._mr, operands, result, summation.block, check)

    def _fill(self) -> Any:
        """The semiring's zero, so that a store can leave out blocks that hold nothing else."""
        try:
            return self.plan.arithmetic.decode(self.plan.arithmetic.zeros((1,)))[0]
        except InputError:  # The result's type cannot express it.
            return 0

    def _type_of(self, source: Source) -> DType:
        return filled_type(source, self._absent(source))

    def _absent(self, source: Source) -> Any:
        return self.semiring.absent(source.dtype) if source.sparse else 0

    def _arithmetic(
        self, magnitudes: Callable[[], tuple[int, int]], underflows: Callable[[DType], bool]
    ) -> Arithmetic:
        a, b = self.sources
        dtypes = self._type_of(a), self._type_of(b)
        operands = Operands(dtypes, a.shape[1], a.sparse or b.sparse, magnitudes, underflows)
        arithmetic = self.semiring.arithmetic(operands, self._dtype)
        lane = arithmetic.lane
        is_narrowed = lane.kind in "fc" and self._dtype is not None and self._dtype.kind in "fc"
        if self._is_intermediate and is_narrowed and lane != self._dtype:
            return self.semiring.arithmetic(operands, lane)  # The next product needs small entries.
        return arithmetic

    def _magnitudes(self, a: Matrix, b: Matrix) -> tuple[int, int]:
        first = magnitude(self._mr, a, self.semiring)
        return first, first if self._has_one_source else magnitude(self._mr, b, self.semiring)

    def _held_bytes(self, arithmetic: Arithmetic) -> int:
        """An array is held by every rank, and once more in the blocks that it is made of."""
        return 0 if self._target else 2 * prod(self.shape) * arithmetic.result.itemsize

    def _pool_bytes(self, arithmetic: Arithmetic) -> int:
        limits, held = self._mr.limits, self._held_bytes(arithmetic)
        if held > limits.whole_bytes * 7 // 8:
            raise BudgetError(
                f"returning a {self.shape[0]}x{self.shape[1]} result takes {format_bytes(held)} "
                "on each rank; pass out= to write it to a file, or raise the memory"
            )
        return max(limits.pool_bytes - held, limits.pool_bytes // 8)

    def _result_bytes(self, arithmetic: Arithmetic) -> int:
        target = self._target
        return disk_bytes(target.format, self.shape, arithmetic.result) if target else 0

    def _readable_operands(self, drafts: ExitStack) -> list[Matrix]:
        operands: list[Any] = []
        copied: Matrix | None = None
        for operand, (factor, view) in enumerate(zip(self._factors, self.sources, strict=True)):
            if not (copied and self._has_one_source):
                awkward = self._is_awkward(operand, view)
                copied = self._copy(factor.source, "AB"[operand], drafts) if awkward else None
            operands.append(Factor(copied, factor.transposed).view if copied else view)
        return operands

    @property
    def _has_one_source(self) -> bool:
        return self._factors[A].source is self._factors[B].source

    def _copy(self, source: Source, role: str, drafts: ExitStack) -> Matrix:
        """A temporary copy that can be read in panels. A store spends no disk on absent blocks."""
        mr, absent, dtype = self._mr, self._absent(source), self._type_of(source)
        path = self._temporary(f"-{role}" + ("" if source.sparse else ".npy"))
        writer = drafts.enter_context(mr.create_matrix(path, source.shape, dtype, fill=absent))
        writer.write(mr.read_blocks(source, fill=absent, merge=self.semiring.merge_repeats))
        copied = writer.finish()
        copied.name = source.name
        return copied

    def _temporary(self, suffix: str) -> Path:
        return temporary(self._mr, self._target, suffix)
