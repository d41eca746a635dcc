"""Tell a relaunch of a command from a new invocation of the same command."""

import os
from typing import NamedTuple

from mrmpi.engine import launcher


class Invocation(NamedTuple):
    token: str | None = None  # from `-n` or a batch script, for all of its launches
    slurm_job: str | None = None
    requeue_count: int = 0

    @classmethod
    def from_environment(cls, token: str | None) -> Invocation:
        requeue_count = launcher.number("SLURM_RESTART_COUNT") or 0
        return cls(token, os.environ.get("SLURM_JOB_ID"), requeue_count)

    def is_relaunch_of(self, earlier: Invocation) -> bool:
        """Two steps of one SLURM job are separate invocations, unless it was requeued between."""
        if self.token is not None and self.token == earlier.token:
            return True
        is_same_job = self.slurm_job is not None and self.slurm_job == earlier.slurm_job
        return is_same_job and self.requeue_count > earlier.requeue_count
