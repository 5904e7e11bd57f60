"""Talking to the user. Results go to stdout; this is for everything else."""

from __future__ import annotations

import os
import sys
from typing import Any

from tqdm import tqdm

# Set for workers, whose stderr is a pipe even when it ends at a terminal.
PROGRESS_COLUMNS = "CAFFE_SIAMESE_PROGRESS_COLUMNS"


def printable(text: str) -> str:
    """Control characters in a user's names must not break a line or drive the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def say(message: str) -> None:
    """Print a line on stderr, above any progress bar."""
    tqdm.write(printable(message), file=sys.stderr)


def error_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return printable(f"caffe-siamese: {error.filename}: {error.strerror}")
    return printable(f"caffe-siamese: {error}")


def terminal_columns() -> int:
    """The width of the terminal that stderr leads to, or 0 if it leads elsewhere."""
    if sys.stderr.isatty():
        return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    return int(os.environ.get(PROGRESS_COLUMNS, 0))


def progress_bar(title: str, total: int, *, initial: int = 0, hidden: bool = False) -> Any:
    """Shown only on a terminal."""
    columns = terminal_columns()
    return tqdm(
        desc=title and f"{title} ",
        total=total,
        initial=initial,
        disable=hidden or not columns,
        ncols=columns - 1,
        bar_format="{desc}{percentage:3.0f}%|{bar}| {remaining} left{postfix}",
        smoothing=0.02,
    )
