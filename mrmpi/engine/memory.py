"""One rank's memory budget, and how it is divided."""

import sys
import threading
from importlib import import_module
from typing import NamedTuple

from mrmpi.engine import host
from mrmpi.errors import BudgetError
from mrmpi.kernels import residence
from mrmpi.sizes import format_bytes

LIBRARY_BYTES = 184 << 20  # Python, NumPy, MPI, HDF5, BLAS and LLVM, with their own buffers
MIN_BUFFER_BYTES = 16 << 20
_MAX_WAVE_BYTES = 8 << 20
# Outside the pool: a wave out and a wave in, two waiting to leave, the two that an inbox may
# always hold, and two for the batch that a task has in hand.
_FIXED_WAVES = 8
_SPARE_WAVES = 3  # what may arrive between two looks at the resident size
_COMPILER_MODULE = "mrmpi.kernels.machine"
_COMPILER_LOAD_BYTES = 120 << 20  # resident while LLVM is being loaded, at worst


class Limits(NamedTuple):
    wave_bytes: int  # the most that a rank sends, or receives, in one Alltoallv
    pool_bytes: int  # for received records, state, caches and a job's own work

    @classmethod
    def of_memory(cls, memory_bytes: int) -> Limits:
        if memory_bytes < LIBRARY_BYTES + MIN_BUFFER_BYTES:
            raise BudgetError(
                f"a rank cannot run in {format_bytes(memory_bytes)} of memory; "
                f"the minimum is {(LIBRARY_BYTES + MIN_BUFFER_BYTES) >> 20}MiB"
            )
        return cls.of_buffers(memory_bytes - LIBRARY_BYTES)

    @classmethod
    def of_buffers(cls, buffer_bytes: int) -> Limits:
        wave_bytes = max(1, min(buffer_bytes // 48, _MAX_WAVE_BYTES))
        return cls(wave_bytes, buffer_bytes - _FIXED_WAVES * wave_bytes)

    @property
    def batch_bytes(self) -> int:
        """The size of the batches that the engine makes, which maps may then enlarge."""
        return max(1, self.wave_bytes // 4)

    @property
    def fixed_bytes(self) -> int:
        """What a rank may use besides the pool."""
        return LIBRARY_BYTES + _FIXED_WAVES * self.wave_bytes

    @property
    def lasting_bytes(self) -> int:
        """The part of the pool that state and caches may keep; a merge needs the rest."""
        return self.pool_bytes * 4 // 5

    @property
    def whole_bytes(self) -> int:
        """The largest group, or partition of state, that can be put in memory whole."""
        return max(self.pool_bytes, MIN_BUFFER_BYTES)

    @property
    def record_bytes(self) -> int:
        """The largest record that is read from a file. A round copies it several times."""
        return self.whole_bytes // 12


class Budget:
    """Counts the bytes that are held in the pool, and those of them that outlast a round."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.held_bytes = self.lasting_bytes = 0
        self._resident_limit_bytes: int | None = None
        self._lock = threading.RLock()  # The collector may release a claim at any moment.

    @property
    def resident_limit_bytes(self) -> int | None:
        """The limit on the process's resident size. Set it while the pool is still empty."""
        return self._resident_limit_bytes

    @resident_limit_bytes.setter
    def resident_limit_bytes(self, limit_bytes: int) -> None:
        self._resident_limit_bytes = limit_bytes
        _preload_compiler(limit_bytes)

    def presses_on(self, size_bytes: int, coming_bytes: int, share_of_pool: float = 1) -> bool:
        """Whether a buffer that will grow by `coming_bytes` must be emptied. Small ones stay."""
        if size_bytes <= 2 * self.limits.wave_bytes:
            return False
        full = self.held_bytes > share_of_pool * self.limits.pool_bytes
        return full or not self.make_resident_room(coming_bytes)

    def make_resident_room(self, coming_bytes: int) -> bool:
        """Whether the process can grow by so much. Claims miss what libraries and users hold."""
        if self.resident_limit_bytes is None:
            return True
        allowed = self.resident_limit_bytes - coming_bytes - _SPARE_WAVES * self.limits.wave_bytes
        if host.resident_memory() > allowed:
            host.release_free_memory()
        return host.resident_memory() <= allowed

    def change(self, by_bytes: int, lasting: bool) -> None:
        with self._lock:
            self.held_bytes += by_bytes
            self.lasting_bytes += by_bytes * lasting


class Claim:
    """Part of a budget. It is given back when its holder drops it."""

    def __init__(self, budget: Budget, size_bytes: int = 0, *, lasting: bool = False) -> None:
        self.budget, self._lasting, self.size_bytes = budget, lasting, 0
        self.grow(size_bytes)

    def grow(self, by_bytes: int) -> None:
        self.size_bytes += by_bytes
        self.budget.change(by_bytes, self._lasting)

    def __del__(self) -> None:
        self.grow(-self.size_bytes)


def _preload_compiler(limit_bytes: int) -> None:
    """Load LLVM now, since the peak that this causes might not fit beside a full pool."""
    if _COMPILER_MODULE in sys.modules:
        return
    if host.resident_memory() + _COMPILER_LOAD_BYTES > limit_bytes:
        residence.unmap(".so")  # the libraries that the script has imported
    import_module(_COMPILER_MODULE)
