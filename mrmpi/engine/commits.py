"""The outputs that a job has committed, which matter to its next run if it is cut short."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mrmpi.io.draft import identity


@dataclass
class Commits:
    """It is kept as JSON, and is written just before each commit."""

    identities: dict[str, dict[str, Any]] = field(default_factory=dict)  # by target, then by draft
    replaced: dict[str, list[str]] = field(default_factory=dict)  # the inputs in each target
    consumed: list[str] = field(default_factory=list)  # those targets that the job had not made
    action: int = 0  # the last that replaced an input; no earlier checkpoint can be resumed

    def add(self, target: Path, token: str, result: Any, inputs: list[str], action: int) -> None:
        name = str(target)
        if inputs:
            self.consumed += [name] * (name not in self.identities)
            self.replaced[name], self.action = inputs, action
        self.identities[name] = self.identities.get(name, {}) | {token: result}

    def made(self, target: Path, token: str | None = None) -> bool:
        """Whether what lies there now is from this job, or even from this draft."""
        own = self.identities.get(str(target), {})
        results = [result for draft, result in own.items() if token in (None, draft)]
        return bool(results) and identity(target) in results

    def list_intact_outputs(self) -> list[Path]:
        return list(filter(self.made, map(Path, self.identities)))

    def own_inputs(self) -> set[str]:
        return {
            n for target, names in self.replaced.items() if self.made(Path(target)) for n in names
        }
