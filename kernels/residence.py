"""Keep the unchanged pages of a large shared library out of the resident size."""

import ctypes
import mmap
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

_MAPPING = r"^(\w+)-(\w+) r-.p .*{}.*\n(?:[A-Z].*\n)*?Anonymous: +(\d+) kB"
_SEGMENT_BYTES = 256 << 10


def unmap(library: str) -> None:
    """The pages come back from the page cache when they are used."""
    for start, stop in _clean_ranges(library):
        _advise_range(start, stop, mmap.MADV_DONTNEED)


def limit_fault_size(library: str) -> None:
    """Make a page fault in `library` map at most `_SEGMENT_BYTES`.

    The page cache may hold a file in folios of up to 2 MiB, above all one that was just written.
    Linux maps a whole folio on each fault, but never past the end of a memory area. Advice that
    differs between adjacent segments makes each segment an area of its own. The advice itself
    changes nothing, since core dumps omit unchanged pages of files anyway.
    """
    for start, stop in _clean_ranges(library):
        for address in range(start, stop, 2 * _SEGMENT_BYTES):
            _advise_range(address, min(address + _SEGMENT_BYTES, stop), mmap.MADV_DONTDUMP)


def _advise_range(start: int, stop: int, advice: int) -> None:
    _load_libc().madvise(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), advice)


@cache
def _load_libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@cache
def _clean_ranges(library: str) -> list[tuple[int, int]]:
    """Read-only, and with no page that the loader has changed."""
    with suppress(OSError):
        mappings = Path("/proc/self/smaps").read_text(errors="replace")
        found = re.findall(_MAPPING.format(re.escape(library)), mappings, re.MULTILINE)
        return [(int(start, 16), int(stop, 16)) for start, stop, changed in found if changed == "0"]
    return []
