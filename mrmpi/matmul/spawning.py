"""Run a product on ranks that this process starts, as from a notebook. They run this file."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mrmpi.errors import InputError, JobError, MrmpiError
from mrmpi.interpreter import build_command
from mrmpi.io.formats import open_source
from mrmpi.io.matrix import ArrayMatrix
from mrmpi.kernels.arrays import Array


def multiply_on(ranks: int, operands: Sequence[Any], out: Any, **options: Any) -> Array | None:
    """Arrays go there and back through files in a private folder."""
    import cloudpickle  # It can carry the lambdas of a semiring.

    if not (isinstance(ranks, int) and ranks > 0):
        raise InputError(f"ranks must be a whole number from 1 up, not {ranks!r}")
    with tempfile.TemporaryDirectory(prefix="mrmpi-") as name:
        folder, passed = Path(name), dict[int, Any]()
        for number, given in enumerate(operands):
            source = given if isinstance(given, str | Path) else open_source(given, "an operand")
            if isinstance(source, ArrayMatrix) and id(given) not in passed:
                np.save(folder / f"operand-{number + 1}.npy", source.contents())
                source = folder / f"operand-{number + 1}.npy"
            passed.setdefault(id(given), source)
        target = folder / "result.npy" if out is None else out
        call = [passed[id(given)] for given in operands], target, options
        (folder / "call").write_bytes(cloudpickle.dumps(call))
        (folder / "import_path").write_bytes(pickle.dumps(sys.path))
        line = "run", "--quiet", f"-n{ranks}", f"--checkpoint={folder / 'saved'}"
        done = _finish(build_command(*line, __file__, name))
        if (folder / "error").exists():
            raise pickle.loads((folder / "error").read_bytes())
        if done.returncode:
            raise JobError(f"the ranks failed with status {done.returncode}:\n{done.stderr}")
        return np.load(target) if out is None else None


def _finish(command: list[str]) -> subprocess.CompletedProcess[str]:
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=-1, text=True) as process:
        try:
            _, messages = process.communicate()
        except BaseException:  # An interrupted notebook must leave no ranks behind.
            process.terminate()
            process.communicate()
            raise
    return subprocess.CompletedProcess(command, process.returncode, stderr=messages)


def _load_call(directory: Path) -> Any:
    """Unpickle the arguments, whose functions may be in modules that only the caller can import."""
    own_path = [entry for entry in sys.path if entry != str(Path(__file__).resolve().parent)]
    sys.path = caller_path = pickle.loads((directory / "import_path").read_bytes())
    call = pickle.loads((directory / "call").read_bytes())
    # From here on, the caller's directories must not shadow the libraries that mrmpi imports.
    sys.path = own_path + caller_path
    return call


def _as_a_rank(folder: Path) -> None:
    from mrmpi.context import Context
    from mrmpi.matmul.api import multiply

    operands, target, options = _load_call(folder)
    try:
        with Context(memory=options.pop("memory")) as mr:
            multiply(operands, out=target, context=mr, **options)
    except MrmpiError as error:
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            pickle.dump(type(error)(str(error)), file)
        Path(file.name).replace(folder / "error")
        raise


if __name__ == "__main__":
    _as_a_rank(Path(sys.argv[1]))
