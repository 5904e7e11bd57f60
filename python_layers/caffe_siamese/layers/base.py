"""What Caffe does for a native layer and not for a Python one: options, blob counts, visible errors."""

from __future__ import annotations

import functools
import sys
import traceback
from dataclasses import dataclass
from typing import Any, Callable, ClassVar, Sequence, Type, TypeVar

import caffe
import numpy as np

from caffe_siamese.errors import InputError
from caffe_siamese.options import parse_param_str
from caffe_siamese.workers import ALONE, group_of_new_layers

Blob = Any
Blobs = Any  # Caffe's vector of blobs: it can be indexed and measured, but not iterated over


@dataclass(frozen=True)
class NoOptions:
    pass


class Layer(caffe.Layer):
    """A subclass declares its options and blobs, and fills in Caffe's four methods.

    On a GPU, touching `.data` or `.diff` copies the blob, and a view kept between calls goes stale.
    """

    Options: ClassVar[type] = NoOptions
    bottoms: ClassVar[Sequence[str]]  # each form it takes, as comma-separated names
    tops: ClassVar[Sequence[str]]
    works_in_place: ClassVar[bool] = False
    options: Any

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        """Read the options and count the blobs. A subclass that has more to do calls this first."""
        self.training = self.phase == caffe.TRAIN
        self.workers = group_of_new_layers() if self.training else ALONE
        self.options = parse_param_str(self.Options, self.param_str)
        _check_count("bottoms", len(bottom), self.bottoms)
        _check_count("tops", len(top), self.tops)
        for index in range(len(top)):
            if top[index] in bottom and not self.works_in_place:
                raise InputError(f"top {index} is also a bottom (in-place use), wanted a name of its own")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        """Check the bottoms' shapes and set the tops'. Runs before every forward: no other effects."""

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        raise NotImplementedError

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        """Overwrite the whole diff of each bottom that is asked for.

        Caffe also asks for labels, if they came through any layer that has a gradient. Theirs is zero.
        """

    def title(self) -> str:
        """For messages. Caffe does not tell a layer its name."""
        return f"{type(self).__name__} layer"

    def refuse_in_training(self, *features: np.ndarray) -> None:
        """Call on a result that is not finite. Caffe would train on, and snapshot the NaNs."""
        if self.training:
            finite = all(np.isfinite(array).all() for array in features)
            found = "features so large that their distances overflow" if finite else "NaN or infinite features"
            raise InputError(f"found {found}, wanted finite ones; training has diverged: lower the learning rate")


LayerClass = TypeVar("LayerClass", bound=Type[Layer])


def reports_errors(cls: LayerClass) -> LayerClass:
    """Decorate a layer so that its errors name it, and are seen under the `caffe` binary too."""
    for name in ("setup", "reshape", "forward", "backward"):
        setattr(cls, name, _reporting(getattr(cls, name)))
    return cls


def _reporting(method: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(method)
    def call(layer: Layer, *blobs: Any) -> None:
        try:
            method(layer, *blobs)
        except Exception as error:
            _report(layer.title(), error)
            raise

    return call


def _report(name: str, error: Exception) -> None:
    if isinstance(error, InputError):
        error.args = (f"{name}: {error}",)
    # Only the Python inside the `caffe` binary has no arguments. A CMake build of that aborts without a word.
    if not any(getattr(sys, "argv", ())):
        text = error if isinstance(error, InputError) else f"{name}: {traceback.format_exc()}"
        print(text, file=sys.stderr, flush=True)


def _check_count(what: str, found: int, forms: Sequence[str]) -> None:
    counts = [len(form.split(",")) if form else 0 for form in forms]
    if found not in counts:
        wanted = " or ".join(f"{count} ({form})" if count else "0" for count, form in zip(counts, forms))
        raise InputError(f"found {found} {what}, wanted {wanted}")


def count_rows(name: str, shape: tuple[int, ...]) -> int:
    """The batch size of a blob of features."""
    if not shape or 0 in shape:
        raise InputError(f"{name} has shape {shape}, wanted at least one row of at least one value")
    return shape[0]


def check_one_per_row(name: str, shape: tuple[int, ...], rows: int) -> None:
    if shape != (rows,) + (1,) * (len(shape) - 1):
        raise InputError(f"{name} has shape {shape}, wanted one value for each of the {rows} rows: ({rows},)")


def shape_of(blob: Blob) -> tuple[int, ...]:
    shape = blob.shape
    return tuple([shape[axis] for axis in range(len(shape))])  # iterating ends in a slow C++ exception


def as_rows(array: np.ndarray) -> np.ndarray:
    """A two-dimensional view of features of any rank."""
    return array.reshape(len(array), -1)
