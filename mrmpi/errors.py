"""The errors that mrmpi raises. Each message names the cause and, where there is one, the cure."""


class MrmpiError(Exception):
    """The base of every error below, but for `Stopped`, which is an exit."""


class InputError(MrmpiError):
    """A file, value or option that cannot be used as given."""


class OutputError(MrmpiError):
    """An output that cannot be written, or not without losing data."""


class StoreError(InputError):
    """A store whose manifest or shards are missing or damaged."""


class BudgetError(MrmpiError):
    """A job that does not fit its memory or disk."""


class IntegerOverflowError(MrmpiError, OverflowError):
    """An exact integer result that its type cannot hold."""


class VerificationError(MrmpiError):
    """A result that failed its independent check."""


class CheckpointError(MrmpiError):
    """A checkpoint that proved unusable. The next run starts afresh."""


class CheckpointMismatchError(CheckpointError):
    """A checkpoint that proved to be another job's. It stays until the next run has its own."""


class Stopped(SystemExit):
    """A signal asked the job to stop, and running it again will continue it."""

    STATUS = 75  # EX_TEMPFAIL

    def __init__(self) -> None:
        super().__init__(self.STATUS)


class LaunchError(MrmpiError):
    """Ranks that could not be started, or did not join one MPI world."""


class JobError(MrmpiError):
    """An exception on some rank, or ranks that asked for different actions."""
