"""The table of the ways to find the subject of an image, and what to tell the user when there is none or several."""

from __future__ import annotations

from typing import Callable, NamedTuple

import numpy as np

from caffe_siamese.data import faces, ink
from caffe_siamese.data.dataset import ImageSet
from caffe_siamese.data.framing import Framed
from caffe_siamese.data.options import FACE, INK
from caffe_siamese.errors import counted, first_few


class Alignment(NamedTuple):
    frame: Callable[[np.ndarray, tuple[int, int]], Framed]  # given the image, and the width and height wanted
    subject: str
    detail: int  # times the net's side, since the subject may be a small part of the image


ALIGNMENTS = {FACE: Alignment(faces.align_face, "face", 3), INK: Alignment(ink.align_ink, "writing", 2)}


def names_without_subject(images: ImageSet, subjects: np.ndarray) -> list[str]:
    """`subjects` says for each image how many were found."""
    return [images.name(image) for image in np.flatnonzero(subjects == 0).tolist()]


def subject_notes(images: ImageSet, subjects: np.ndarray, align: str | None) -> list[str]:
    """What was left out, and where a choice was made."""
    if align is None:
        return []
    subject, notes = ALIGNMENTS[align].subject, []
    if missing := names_without_subject(images, subjects):
        notes.append(f"left out {counted(len(missing), 'image')} in which no {subject} was found: {first_few(missing)}")
    if crowded := [images.name(image) for image in np.flatnonzero(subjects > 1).tolist()]:
        notes.append(f"took the largest {subject} of several in {counted(len(crowded), 'image')}: {first_few(crowded)}")
    return notes
