"""Talking to the user. Results go to stdout; this is for everything else."""

from __future__ import annotations

import os
import sys
from typing import Any

from tqdm import tqdm

# Set for workers, whose stderr is a pipe even when it ends at a terminal.
SHOW_PROGRESS = "CAFFE_SIAMESE_PROGRESS"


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


def progress_bar(title: str, total: int, *, initial: int = 0, hidden: bool = False) -> Any:
    """Shown only on a terminal."""
    shown = not hidden and (sys.stderr.isatty() or os.environ.get(SHOW_PROGRESS))
    layout = "{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
    return tqdm(desc=title, total=total, initial=initial, disable=not shown, bar_format=layout, smoothing=0.02)
