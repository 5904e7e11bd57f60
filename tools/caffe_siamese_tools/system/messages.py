"""Talking to the user. Results go to stdout; this is for everything else."""

from __future__ import annotations

import sys

from tqdm import tqdm


def printable(text: str) -> str:
    """Control characters in a user's names must not break a line or drive the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def say(*messages: str) -> None:
    """Print lines on stderr, above any progress bar."""
    for message in messages:
        tqdm.write(printable(message), file=sys.stderr)


def cause_of(error: BaseException) -> str:
    """An error in one line, with the file that it is about."""
    if isinstance(error, OSError) and error.filename:
        return printable(f"{error.filename}: {error.strerror}")
    return printable(str(error))
