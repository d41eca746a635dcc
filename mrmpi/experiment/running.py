"""Run the points of a series, each as a command of its own, and keep what they measure."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mrmpi.engine.error_report import ERROR_REPORT, read_error_report
from mrmpi.engine.memory import Limits
from mrmpi.engine.settings import Settings
from mrmpi.errors import BudgetError, InputError, JobError, MrmpiError, Stopped
from mrmpi.experiment.series import TILED, Point
from mrmpi.history.database import loaded
from mrmpi.history.runs import History
from mrmpi.interpreter import build_command
from mrmpi.io.disk import writing
from mrmpi.io.output import require_disk_and_scratch
from mrmpi.kernels.casting import numeric_type
from mrmpi.matmul.variants import Scheme, Variant
from mrmpi.slurm import allocation

Result = dict[str, Any]
_PLANNED = "K", "reducers", "multiply_rounds", "sum_rounds"
_MEASURED = "seconds", "rounds", "shuffled_bytes", "spilled_bytes", "peak_memory_bytes", "run"


class Laboratory:
    """A folder of results, with the history of their runs, and room for the work."""

    def __init__(self, folder: Path, options: Mapping[str, str], part: str) -> None:
        """Each `part` of a series may run beside the others."""
        self.folder = folder
        self._options = [f"--{name}={value}" for name, value in options.items()]
        self._scratch = Settings.of_site().choosing(scratch=options.get("scratch")).scratch
        self._work, self._history = folder / f".work-{part}", folder / "history"
        self._inputs: tuple[int, str] | None = None

    def result(self, point: Point) -> Result | None:
        path = self._path(point)
        return json.loads(path.read_bytes()) if path.exists() else None

    def plan(self, point: Point) -> Result:
        """It is made for random matrices, so that none is written for a point that cannot run."""
        _check_settings(point)
        random = ["--random", point.side, "--dtype", point.dtype]
        return self._mrmpi(point, "matmul", *random, *self._options, *point.options(), "--plan")

    def run(self, point: Point) -> Result:
        """A point that does not fit is "skipped". Any other error makes it "failed"."""
        try:
            self._require_disk(point, plan := self.plan(point))
            result = {name: plan[name] for name in _PLANNED} | self._multiply(point)
        except BudgetError as reason:
            result = {"skipped": str(reason)}
        except (MrmpiError, OSError) as error:
            result = {"failed": str(error)}
            self.close()  # The inputs may have filled the disk that the result needs.
        finally:
            shutil.rmtree(self._work / "out", ignore_errors=True)
        self.publish(self._path(point), lambda path: path.write_text(json.dumps(result)))
        return result

    def publish(self, path: Path, write: Callable[[Path], object]) -> None:
        with writing(str(path)):
            self._work.mkdir(exist_ok=True)
            write(new := self._work / path.name)
            if new.exists():
                new.replace(path)

    def close(self) -> None:
        self._inputs = None
        shutil.rmtree(self._work, ignore_errors=True)

    def _require_disk(self, point: Point, plan: Result) -> None:
        if self._inputs != (point.side, point.dtype):
            self.close()
        inputs = 0 if self._inputs else 2 * point.side**2 * numeric_type(point.dtype).itemsize
        spills = plan["scratch_bytes"]
        needed = inputs + plan["disk_bytes"] - spills
        require_disk_and_scratch(
            self.folder, needed, self._scratch, spills // (len(_seats(point)) or 1)
        )

    def _multiply(self, point: Point) -> Result:
        operands = [self._work / name for name in ("A.npy", "B.npy")]
        if not self._inputs:
            self._work.mkdir(exist_ok=True)
            for seed, path in enumerate(operands):
                shape = "--shape", point.side, point.side, "--dtype", point.dtype, *_range(point)
                self._mrmpi(point, "generate", *shape, "--seed", seed, "-o", path, "--no-history")
            self._inputs = point.side, point.dtype
        (self._work / "out").mkdir()
        report = self._mrmpi(
            point,
            *("matmul", *operands, "-o", self._work / "out/C.npy", "--verify"),
            # A resumed run would give only a part of the time.
            *("--checkpoint-every", "inf", "--restarts", 0, "--history", self._history),
            *self._options,
            *point.options(),
        )
        result = {name: report[name] for name in _MEASURED}
        result["records"] = sum(cost["records"] for cost in report.get("model", [])) or None
        with loaded([History(self._history).find(report["run"])]) as database:
            [(seconds, share)] = database.execute(
                "SELECT avg(task_seconds), avg(reduce_seconds / task_seconds)"
                " FROM rounds LEFT JOIN model USING (run, round)"
                " WHERE name LIKE 'multiply%' OR NOT EXISTS (SELECT 1 FROM model)"
            )
        return result | {"round_seconds": seconds / report["ranks"], "I_reduce": share}

    def _mrmpi(self, point: Point, *words: object) -> Result:
        line = list(map(str, [*words, "-n", point.ranks, "--json", "--quiet"]))
        command, shared_directory = build_command(*line), None
        if seats := _seats(point):
            command = allocation.srun_line(seats, line)
            shared_directory = self.folder if self.folder.is_dir() else Path.cwd()
        with tempfile.NamedTemporaryFile(prefix=".mrmpi-error-", dir=shared_directory) as file:
            environment = os.environ | {ERROR_REPORT: file.name}
            with subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment
            ) as process:
                try:
                    output, messages = process.communicate()
                finally:
                    process.terminate()
            error = read_error_report(Path(file.name))
        if process.returncode == Stopped.STATUS:
            raise Stopped
        if process.returncode:
            raise error or JobError(f"exit status {process.returncode}:\n{messages.strip()}")
        report: Result = json.loads(output)
        return report

    def _path(self, point: Point) -> Path:
        return self.folder / "points" / f"{point.name}.json"


def _check_settings(point: Point) -> None:
    """Tell a setting that is invalid for any product from one that this product does not fit."""
    if point.memory is not None:
        try:
            Limits.of_memory(point.memory)
        except BudgetError as error:
            raise InputError(str(error)) from None
    if point.variant != TILED:
        variant = Variant(point.variant, point.m, point.M)
        try:
            Scheme.of(variant, (point.side, point.side, point.side))
        except InputError as error:  # The side is too large for m and M.
            raise BudgetError(str(error)) from None


def _seats(point: Point) -> dict[str, int]:
    """The point's ranks on each node of the SLURM job, if this is one."""
    if allocation.is_allocated():
        return allocation.first_nodes(allocation.workers(), point.nodes, point.ranks or 1)
    if (point.nodes or 1) > 1:
        raise BudgetError(f"{point.nodes} nodes need a SLURM job")
    return {}


def _range(point: Point) -> list[object]:
    """The thesis's inputs are random 32-bit integers."""
    return ["--range", 0, 2**32 - 1] if point.semiring[:4] + point.dtype == "mod:uint32" else []
