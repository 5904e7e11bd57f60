"""The error for a mistake that the user can mend."""

from __future__ import annotations

from typing import Sequence


class InputError(ValueError):
    """A bad option, file or net. The message is one line: where, what was found and what was wanted."""


def first_few(items: Sequence[object], limit: int = 5, separator: str = ", ") -> str:
    """List `items` in a message of bounded length."""
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return separator.join(map(str, items[:limit])) + more
