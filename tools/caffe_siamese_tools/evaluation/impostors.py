"""How near impostors come, at ever smaller rates. A search of many needs rates far below those that were measured.

A tail is a list of distances: within the first lie half of the different pairs, within the next a quarter, and so on.
"""

from __future__ import annotations

from typing import Callable, Sequence

import numpy as np
from scipy.special import ndtri

_FEWEST_PAIRS = 3  # within the last distance; one odd pair should not set it
_SHORTEST = 2
_NOISY = 2  # the last entries, which rest on a handful of pairs
_FITTED = 6  # the last entries, which give the slope beyond them


def _rates(length: int) -> np.ndarray:
    return 0.5 ** np.arange(1, length + 1)


def tail_of(distance_at: Callable[[float], float], pairs: int) -> tuple[float, ...]:
    """`distance_at` gives the distance within which lies a share of so many different `pairs`."""
    length = max(int(np.log2(pairs / _FEWEST_PAIRS)), _SHORTEST)
    return tuple(float(f"{max(distance_at(rate), 0):.6g}") for rate in _rates(length))


def continued(short: Sequence[float], long: Sequence[float]) -> Sequence[float]:
    """The tail `short`, which goes on in the shape of a `long` one from other data, if that is longer."""
    if len(long) <= len(short):
        return short
    joint = max(len(short) - _NOISY, 1)
    return [*short[:joint], *(np.array(long[joint:]) + short[joint - 1] - long[joint - 1])]


def distance_at(tail: Sequence[float], rate: float) -> float:
    """Beyond its end, the tail goes on as a normal distribution's would, with the slope that it had there."""
    places, place = ndtri(_rates(len(tail))), ndtri(rate)
    if place >= places[-1]:
        return float(np.interp(place, places[::-1], tail[::-1]))
    slope = np.polyfit(places[-_FITTED:], tail[-_FITTED:], 1)[0]
    return float(max(tail[-1] + slope * (place - places[-1]), 0))
