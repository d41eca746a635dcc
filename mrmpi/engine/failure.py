"""How ranks turn one rank's exception into one message and an end for all."""

import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import TracebackType
from typing import NamedTuple

from mrmpi import errors
from mrmpi.errors import JobError, MrmpiError


class Report(NamedTuple):
    """What a rank was doing when the ranks fell out of step."""

    host: str
    action: str
    error_type: str = ""
    message: str = ""
    traceback: str = ""

    @classmethod
    def of(cls, host: str, action: str, error: BaseException | None) -> Report:
        if error is None:
            return cls(host, action)
        if type(error).__module__ == errors.__name__:
            return cls(host, action, type(error).__name__, str(error))
        error.__traceback__ = _from_users_code(error.__traceback__)
        summary = ", ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", [])])
        return cls(host, action, "JobError", summary, "".join(traceback.format_exception(error)))


def _from_users_code(trace: TracebackType | None) -> TracebackType | None:
    """Without the engine's frames above the user's. A fault of our own keeps them."""
    step = trace
    while step and step.tb_frame.f_globals.get("__name__", "").startswith(("mrmpi.", "runpy")):
        step = step.tb_next
    return step or trace


class RemoteError(Exception):
    """Carries the traceback of an exception on another rank."""


def shared_error(reports: Sequence[Report], rank: int, own: BaseException | None) -> MrmpiError:
    """The error that every rank raises: that of the first rank that failed."""
    for culprit, report in enumerate(reports):
        if report.traceback:
            error = JobError(f"rank {culprit} on {report.host} failed with {report.message}")
            error.__cause__ = own if culprit == rank else RemoteError(f"\n{report.traceback}")
            return error
        if report.error_type:
            kind: type[MrmpiError] = getattr(errors, report.error_type)
            return kind(report.message)
    other = next(r for r, report in enumerate(reports) if report.action != reports[0].action)
    return JobError(
        f"the ranks asked for different things: rank 0 for {reports[0].action}, and rank {other} "
        f"for {reports[other].action}. Every rank must run the same actions in the same order"
    )


def mark_shared(error: BaseException, rank: int) -> None:
    """Note that every rank is raising this error, so that only rank 0 prints it."""
    vars(error)["mrmpi_shared_by_rank"] = rank
    if rank and not isinstance(sys.excepthook, _PrintOnce):
        sys.excepthook = _PrintOnce(sys.excepthook)


def is_shared(error: BaseException) -> bool:
    return "mrmpi_shared_by_rank" in vars(error)


def should_print(error: BaseException) -> bool:
    return not vars(error).get("mrmpi_shared_by_rank")


@dataclass
class _PrintOnce:
    previous: Callable[[type[BaseException], BaseException, TracebackType | None], object]

    def __call__(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        if should_print(error):
            self.previous(kind, error, trace)
