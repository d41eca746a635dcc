"""Keep compiled code between runs, named by all that it was made from, so that none goes stale."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_128_digest, xxh3_128_hexdigest


def cached(recipe: str, make: Callable[[], bytes]) -> bytes:
    """A cache that is damaged, cannot be written, or is open to other users only costs time."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path, key = Path(home, "mrmpi", xxh3_128_hexdigest(recipe.encode())), recipe.encode()
    with suppress(OSError), open(path, "rb") as file:
        status, digest, code = os.fstat(file.fileno()), file.read(16), file.read()
        is_private = status.st_uid == os.geteuid() and not status.st_mode & 0o022
        if is_private and digest == xxh3_128_digest(key + code):
            return code
    code = make()
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        (new := path.with_suffix(f".{os.urandom(6).hex()}")).touch(0o600)
        try:
            new.write_bytes(xxh3_128_digest(key + code) + code)
            new.replace(path)
        finally:
            new.unlink(missing_ok=True)
    return code
