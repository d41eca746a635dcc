"""Read POSIX extended regular expressions, with GNU's additions, over bytes."""

import re
import string
from collections.abc import Iterable
from itertools import groupby
from math import prod
from typing import NamedTuple, NoReturn

from mrmpi.errors import InputError
from mrmpi.kernels.sieve import Run, Sieve

MAX_NESTING, MAX_REPEAT = 100, 32767
_MOST_SIEVES, _MOST_SPELLED = 8, 32
_COMMON_BYTES, _USEFUL_CHANCE = 40, 0.05
_ALL = frozenset(map(chr, range(256)))
_GRAPH = string.ascii_letters + string.digits + string.punctuation
_CLASSES = {
    "alnum": string.ascii_letters + string.digits,
    "alpha": string.ascii_letters,
    "blank": " \t",
    "cntrl": "".join(map(chr, [*range(32), 127])),
    "digit": string.digits,
    "graph": _GRAPH,
    "lower": string.ascii_lowercase,
    "print": _GRAPH + " ",
    "punct": string.punctuation,
    "space": string.whitespace,
    "upper": string.ascii_uppercase,
    "xdigit": string.hexdigits,
}
_WORD, _SPACE = frozenset(_CLASSES["alnum"] + "_"), frozenset(string.whitespace)
_ESCAPED_SETS = {"w": _WORD, "W": _ALL - _WORD, "s": _SPACE, "S": _ALL - _SPACE}
_REPETITION = re.compile(r"[*+?]|\{([0-9]*)(,?)([0-9]*)\}")


class _Part(NamedTuple):
    """Part of a pattern, in two dialects. RE2's matches more than it should unless `exact`."""

    python: str
    re2: str
    exact: bool = True
    spelling: tuple[frozenset[int] | None, ...] = (None,)  # its bytes; None is for any number
    wordlike: bool = False  # whether every match begins and ends with a word's character


_ANCHORS = {
    "<": _Part(r"\b(?=\w)", r"\b", False),
    ">": _Part(r"\b(?<=\w)", r"\b", False),
    "b": _Part(r"\b", r"\b"),
    "B": _Part(r"(?!\b)", r"\B"),
    "`": _Part("^", "^"),
    "'": _Part("$", "$"),
}


class Pattern(NamedTuple):
    sieves: list[Sieve] | None  # Every matching line passes one of these.
    sieves_are_exact: bool
    for_re2: str
    re2_is_exact: bool
    for_python: re.Pattern[bytes]

    @classmethod
    def parse(cls, pattern: bytes, *, ignore_case: bool = False, fixed: bool = False) -> Pattern:
        """Each line of `pattern` is an alternative."""
        branches, groups = [], 0
        for line in pattern.decode("latin-1").split("\n"):
            parser = _Parser(line, ignore_case, groups)
            branches += [list(map(parser.one_of, line))] if fixed else parser.branches(0)
            groups = parser.groups
        whole = _either(branches)
        try:
            compiled = re.compile(whole.python.encode(), re.IGNORECASE * ignore_case)
        except (re.error, RecursionError) as error:
            raise InputError(f"the pattern cannot be used: {error}") from None
        return cls(*_sieves(branches), whole.re2, whole.exact, compiled)


class _Parser:
    def __init__(self, text: str, ignore_case: bool, groups: int) -> None:
        self._text, self._at, self._ignore_case = text, 0, ignore_case
        self.groups = self._earlier_groups = groups

    def branches(self, depth: int) -> list[list[_Part]]:
        if depth > MAX_NESTING:
            self._fail(f"groups nested more than {MAX_NESTING} deep")
        branches: list[list[_Part]] = [[]]
        while self._at < len(self._text):
            if depth and self._skip(")"):
                return branches
            if self._skip("|"):
                branches.append([])
            elif (count := self._repetition()) is None:
                branches[-1].append(self._atom(depth))
            elif branches[-1]:
                branches[-1].append(_repeated(branches[-1].pop(), *count))
        if depth:
            self._fail("an unmatched (")
        return branches

    def one_of(self, characters: Iterable[str], *, negated: bool = False) -> _Part:
        chosen = set(characters)
        if self._ignore_case:
            chosen |= {c.swapcase() for c in chosen if c.isascii()}
        codes = sorted(map(ord, _ALL - chosen if negated else chosen))
        runs = [
            [code for _, code in run] for _, run in groupby(enumerate(codes), lambda p: p[1] - p[0])
        ]
        inside = "".join(f"\\x{run[0]:02x}-\\x{run[-1]:02x}" for run in runs) or r"^\x00-\xff"
        wordlike = set(map(chr, codes)) <= _WORD
        return _Part(f"[{inside}]", f"[{inside}]", True, (frozenset(codes),), wordlike)

    def _repetition(self) -> tuple[int, int | None] | None:
        """The least and the most times."""
        if not (match := _REPETITION.match(self._text, self._at)):
            return None
        self._at = match.end()
        if match[1] is None:
            return int(match[0] == "+"), 1 if match[0] == "?" else None
        if match[0] == "{}" or len(match[0]) > 20:
            self._fail(f"a bad count, {match[0]}")
        least = int(match[1] or 0)
        most = int(match[3]) if match[3] else least
        if not least <= most <= MAX_REPEAT:
            self._fail(f"a bad count, {match[0]}")
        return least, None if match[2] and not match[3] else most

    def _atom(self, depth: int) -> _Part:
        character = self._next("nothing")
        if character == "(":
            self.groups += 1
            inner = _either(self.branches(depth + 1))
            return _Part(
                f"({inner.python})", f"(?:{inner.re2})", inner.exact, wordlike=inner.wordlike
            )
        if character == "[":
            return self._bracket()
        if character in "^$":
            return _Part(character, character)
        if character != "\\":
            return self.one_of(_ALL if character == "." else character)
        character = self._next("a backslash at its end")
        if character in "123456789":
            return _Part(f"(?:\\{int(character) + self._earlier_groups})", "(?:.*)", False)
        return _ANCHORS.get(character) or self.one_of(_ESCAPED_SETS.get(character, character))

    def _bracket(self) -> _Part:
        if re.match(r":[a-z]+:\]", self._text[self._at :]):
            self._fail("a class outside brackets; write it as in [[:space:]]")
        negated, members = self._skip("^"), set[str]()
        while not (members and self._skip("]")):
            low = self._member()
            if not self._text.startswith("-]", self._at) and self._skip("-"):
                if len(low + (high := self._member())) != 2 or low > high:
                    self._fail("a bad range")
                low = "".join(map(chr, range(ord(low), ord(high) + 1)))
            members |= set(low)
        return self.one_of(members, negated=negated)

    def _member(self) -> str:
        if not (match := re.compile(r"\[([:.=])(.*?)\1\]").match(self._text, self._at)):
            return self._next("an unmatched [")
        self._at = match.end()
        if not (match[2] in _CLASSES if match[1] == ":" else len(match[2]) == 1):
            self._fail(f"an unknown class, {match[0]}")
        return _CLASSES.get(match[2], match[2])

    def _next(self, or_else: str) -> str:
        if self._at == len(self._text):
            self._fail(or_else)
        self._at += 1
        return self._text[self._at - 1]

    def _skip(self, character: str) -> bool:
        found = self._text.startswith(character, self._at)
        self._at += found
        return found

    def _fail(self, fault: str) -> NoReturn:
        shown = self._text.encode("latin-1").decode(errors="replace")
        raise InputError(f"the pattern '{shown:.100}' has {fault}")


def _repeated(part: _Part, least: int, most: int | None) -> _Part:
    count = f"{{{least},{'' if most is None else most}}}"
    some = part.spelling * min(least, _MOST_SPELLED) if len(part.spelling) == 1 else (None,)
    spelling = some if least == most == len(some) else (*some, None, *some)
    python, re2 = (f"(?:{text}){count}" for text in part[:2])
    return _Part(python, re2, part.exact, spelling, part.wordlike and least > 0)


def _either(branches: list[list[_Part]]) -> _Part:
    return _Part(
        "|".join("".join(part.python for part in branch) for branch in branches),
        "|".join("".join(part.re2 for part in branch) for branch in branches),
        all(_is_exact(branch, at) for branch in branches for at in range(len(branch))),
        wordlike=all(branch and branch[0].wordlike and branch[-1].wordlike for branch in branches),
    )


def _is_exact(branch: list[_Part], at: int) -> bool:
    """RE2 has no start or end of a word, but next to a word any edge is the right one."""
    beside = {_ANCHORS["<"]: branch[at + 1 : at + 2], _ANCHORS[">"]: branch[at - 1 : at]}
    return branch[at].exact or any(part.wordlike for part in beside.get(branch[at], []))


def _sieves(branches: list[list[_Part]]) -> tuple[list[Sieve] | None, bool]:
    """For each branch's rarest run of bytes, if they are worth it; and whether they suffice."""
    if len(branches) > _MOST_SIEVES:
        return None, False
    spellings = [[bytes_ for part in branch for bytes_ in part.spelling] for branch in branches]
    runs = [min(_runs(spelling), key=_chance) for spelling in spellings]
    sieves = list(map(Sieve, runs))
    exact = runs == spellings and all(sieve.is_exact for sieve in sieves)
    return sieves if exact or max(map(_chance, runs)) < _USEFUL_CHANCE else None, exact


def _runs(spelling: list[frozenset[int] | None]) -> list[Run]:
    runs: list[list[frozenset[int]]] = [[]]
    for bytes_ in spelling:
        if bytes_ is None:
            runs.append([])
        else:
            runs[-1].append(bytes_)
    return [*runs]


def _chance(run: Run) -> float:
    return prod(min(1, len(bytes_) / _COMMON_BYTES) for bytes_ in run)
