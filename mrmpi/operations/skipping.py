"""Leave out the records that a user's function fails on, once no retry could help."""

from collections.abc import Iterator
from typing import Any

from mrmpi.engine.attempts import current_attempt
from mrmpi.engine.retries import is_retryable
from mrmpi.engine.tallies import SKIPPED
from mrmpi.engine.team import Team
from mrmpi.kernels.objects import copy_record
from mrmpi.operations.calling import Step


def skip_bad_records(team: Team, step: Step, records: Iterator[Any], _: bool) -> Iterator[Any]:
    """The function always gets a copy, so that a skipped record is listed as it was."""
    attempt, settings = current_attempt(), team.lead.settings
    tallies, limit = team.tallies.get_private_part(attempt), settings.skip_bad_records
    for record in records:
        try:
            results = list(map(copy_record, step(iter([record]), False)))
        except Exception as error:
            if not attempt.last and is_retryable(error, settings.attempts):
                raise
            if tallies.counts()[SKIPPED] + team.tallies.counts()[SKIPPED] >= limit:
                error.add_note(f"after {limit} bad records had been skipped")
                raise
            tallies.count(SKIPPED, 1)
            tallies.add(SKIPPED, (record, f"{type(error).__name__}: {error}"))
        else:
            yield from results
