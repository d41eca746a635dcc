"""Counts of bytes and of words, as people write and read them."""

import re

from mrmpi.errors import InputError

_PREFIXES = " KMGTPE"


def parse_bytes(size: int | float | str) -> int:
    """KiB, MiB and a bare K or M (as in SLURM) count in 1024s; kB and MB in 1000s.

    >>> parse_bytes("1.5GiB"), parse_bytes("2g"), parse_bytes("1200 MB")
    (1610612736, 2147483648, 1200000000)
    """
    if not isinstance(size, str):
        return int(size)
    match = re.fullmatch(r"(\d{1,20}(?:\.\d*)?) *(?:([KMGTPE])(I?B?)|B?)", size.strip().upper())
    if not match:
        raise InputError(f"'{size}' is not a size; write it like 512MiB or 2GiB")
    number, prefix, suffix = match.groups()
    return int(float(number) * (1000 if suffix == "B" else 1024) ** _PREFIXES.index(prefix or " "))


def parse_words(count: int | str) -> int:
    """
    >>> parse_words("2^20"), parse_words("3**2"), parse_words(100)
    (1048576, 9, 100)
    """
    match = re.fullmatch(r"(\d{1,19})(?:(?:\^|\*\*)(\d\d?))?", str(count).strip())
    if not (match and 0 < (words := int(match[1]) ** int(match[2] or 1)) <= 2**64):
        raise InputError(f"'{count}' is not a count from 1 to 2^64; write it like 4096 or 2^12")
    return int(words)


def format_words(count: int) -> str:
    return f"2^{count.bit_length() - 1}" if count > 8 and count.bit_count() == 1 else str(count)


def format_bytes(count: float) -> str:
    """
    >>> format_bytes(1000), format_bytes(3 << 29)
    ('1000 B', '1.5 GiB')
    """
    power = min((max(int(count), 1).bit_length() - 1) // 10, len(_PREFIXES) - 1)
    return f"{count / 1024**power:.1f} {_PREFIXES[power]}iB" if power else f"{count:.0f} B"
