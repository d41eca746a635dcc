"""The parser, and the types of its values."""

import re
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from mrmpi.engine import launcher
from mrmpi.errors import InputError
from mrmpi.sizes import parse_bytes


class Parser(ArgumentParser):
    """Speaks once, however many ranks parse the same arguments."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        # -1e3 and -inf are values too.
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf$)")

    def _print_message(self, message: str, file: Any = None) -> None:
        if not launcher.launched_rank():
            super()._print_message(message, file)

    def error(self, message: str) -> NoReturn:
        launcher.let_first_rank_speak()
        self._print_message(f"mrmpi: error: {message}; see {self.prog} --help\n", sys.stderr)
        sys.exit(2)


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not (text.isdecimal() and len(text) < 19 and int(text) >= least):
            raise ArgumentTypeError(f"'{text}' is not a whole number from {least} to 10^18")
        return int(text)

    return whole_number


def number(text: str) -> float:
    try:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is not a number") from None


def seconds(text: str) -> float:
    if not (value := number(text)) >= 0:
        raise ArgumentTypeError(f"'{text}' is not a number of seconds")
    return value


def assignment(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not (name and sign):
        raise ArgumentTypeError(f"'{text}' is not of the form NAME=VALUE")
    return name, value


def parsed[T](parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except InputError as error:
        raise ArgumentTypeError(str(error)) from None


size = partial(parsed, parse_bytes)
