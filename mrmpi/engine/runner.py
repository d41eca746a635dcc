"""What `mrmpi run` tells the contexts that its script opens."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from mrmpi.engine.settings import Settings
from mrmpi.engine.tasks import OWN_TASKS
from mrmpi.engine.team import Team


class Runner(NamedTuple):
    settings: Callable[[], Settings]
    adopt: Callable[[Any, Team], None]  # It hears of each new context.


RUNNER: ContextVar[Runner | None] = ContextVar("runner", default=None)


def default_settings(comm: Any) -> Settings:
    if (runner := _get_runner()) is None:
        return Settings.of_site()
    settings = runner.settings()
    # Several groups of ranks may each have such a context, and could swap checkpoints.
    own = comm is None or settings.checkpoint_chosen
    return settings if own else settings._replace(checkpoint=None)


def announce(context: Any, team: Team) -> None:
    if (runner := _get_runner()) is not None:
        team.keeps_checkpoint = team.is_part = True
        runner.adopt(context, team)


def _get_runner() -> Runner | None:
    """A task inherits the script's context variables, but a context that it opens is its own."""
    is_in_task = OWN_TASKS.get(None) is not None
    return None if is_in_task else RUNNER.get()
