"""The error for a mistake that the user can mend."""

from __future__ import annotations

from typing import Sequence


class InputError(ValueError):
    """A bad option, file or net. The message is one line: where, what was found and what was wanted."""


def first_few(items: Sequence[object], limit: int = 5, separator: str = ", ") -> str:
    """List `items` in a message of bounded length."""
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return separator.join(map(str, items[:limit])) + more


def counted(count: int, noun: str, plural: str = "") -> str:
    """`counted(1, "image")` is "1 image", and `counted(2000, "copy", "copies")` is "2,000 copies"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + 's'}"
