"""Save the states of random generators, so that a resumed job does not repeat its draws."""

import pickle
import random
import sys
from typing import Any

import numpy as np

_MAX_CHOSEN_SEED = 2**96  # NumPy draws 128 bits of entropy for a generator without a seed.


def is_generator(value: Any) -> bool:
    if isinstance(value, random.Random):
        return True
    if "numpy.random" not in sys.modules:
        return False
    return isinstance(value, np.random.Generator | np.random.RandomState | np.random.BitGenerator)


def list_global_generators() -> dict[str, Any]:
    """The generators behind `random.random` and `np.random.rand`."""
    generators: dict[str, Any] = {"random": random.random.__self__}  # type: ignore[attr-defined]
    if "numpy.random" in sys.modules:
        generators["numpy.random"] = np.random.rand.__self__  # type: ignore[attr-defined]
    return generators


def is_unseeded(generator: Any) -> bool:
    """Whether the state is known to come from the system, so that it differs on every launch."""
    seed_sequence = getattr(getattr(generator, "bit_generator", generator), "seed_seq", None)
    entropy = getattr(seed_sequence, "entropy", None)
    return isinstance(entropy, int) and entropy >= _MAX_CHOSEN_SEED


def get_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return getattr(generator, "bit_generator", generator).state


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        getattr(generator, "bit_generator", generator).state = state


class GeneratorLog:
    """The state in which each action left the generators that its tasks advanced.

    Checkpoints save it for each rank. Replaying an action then advances them just as far.
    """

    def __init__(self, rank: int) -> None:
        self._rank = rank
        # By rank, action and name. Other ranks' parts are kept for a later launch on more ranks.
        self._states: dict[int, dict[int, dict[str, Any]]] = {}
        self._action = 0
        self._generators: dict[str, Any] = {}
        self._initial_states: dict[str, bytes] = {}

    def restore(self, parts: dict[int, Any]) -> None:
        self._states = parts

    def saved(self) -> dict[int, Any]:
        self._record_advanced()
        return self._states

    def begin_action(self, action: int, generators: dict[str, Any]) -> None:
        self._action, self._generators = action, generators
        logged_states = self._states.get(self._rank, {}).get(action, {})
        for name in logged_states.keys() & generators.keys():
            set_state(generators[name], logged_states[name])
        self._initial_states = {n: _serialize_state(g) for n, g in generators.items()}

    def end_action(self) -> None:
        self._record_advanced()
        self._generators = {}

    def _record_advanced(self) -> None:
        for name, generator in self._generators.items():
            if _serialize_state(generator) != self._initial_states[name]:
                states = self._states.setdefault(self._rank, {}).setdefault(self._action, {})
                states[name] = get_state(generator)


def _serialize_state(generator: Any) -> bytes:
    return pickle.dumps(get_state(generator))
