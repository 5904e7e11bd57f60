"""From labels as people write them to identities."""

from __future__ import annotations

import posixpath
import re
import unicodedata
from decimal import Decimal
from typing import Callable, Iterable, NamedTuple, Sequence

import numpy as np

from caffe_siamese.data.dataset import NO_IDENTITY, ImageSet, LabelledSet
from caffe_siamese.data.options import ReadOptions
from caffe_siamese.errors import InputError, counted, first_few

# How data sets, spreadsheets, R and pandas write a missing value. The case matters, since Na and Nan are names.
MISSING = {"", "-1", "-", "?", "NA", "N/A", "n/a", "n.a.", "N.A.", "<NA>", "NaN", "nan", "NAN", "\\N"}
MISSING |= {"NULL", "Null", "null", "NONE", "None", "none"}
MISSING |= {"#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
_CATCH_ALL = re.compile(
    r"(unknowns?|unidentified|unlabell?ed|unsorted|others?|misc|miscellaneous|junk|distractors?|strangers?|nobody)"
    r"([_ -][a-z]+)?",  # unknown_person, but not unknown_17, which is somebody
    re.IGNORECASE,
)
_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,30})(\.0*)?")
_EXPONENT_FORM = re.compile(r"[+-]?\d(\.\d{1,30})?[eE]\+\d\d")  # as NumPy's savetxt writes every number


def plain_label(text: str) -> str:
    """The same text however it was saved: 7, 007 and 7.0 are one label, and so are two spellings of an accent."""
    if _EXPONENT_FORM.fullmatch(text):
        text = f"{Decimal(text):f}"
    number = _WHOLE_NUMBER.fullmatch(text)
    return str(int(number[1])) if number else unicodedata.normalize("NFC", " ".join(text.split()))


def number_labels(texts: Sequence[str], where: Callable[[int], str]) -> tuple[np.ndarray, list[str]]:
    """The index of each of `texts` among the identities, and their names. `where` tells the place of a text."""
    names = {text: plain_label(text) for text in dict.fromkeys(texts)}
    spellings: dict[str, str] = {}
    for text, name in names.items():
        case_matters = len(name) == 1 or name in MISSING  # a and A are two characters of an alphabet
        earlier = spellings.setdefault(name if case_matters else name.casefold(), name)
        if earlier != name:
            raise InputError(
                f"{where(texts.index(text))}: labels {earlier!r} and {name!r} differ only in case; respell one"
            )
    identities = sorted(spellings.values(), key=lambda name: (len(name), name))  # numbers fall in order
    numbers = {name: number for number, name in enumerate(identities)}
    return np.array([numbers[names[text]] for text in texts]), identities


class Cameras(NamedTuple):
    names: np.ndarray
    is_junk: np.ndarray  # Market-1501 labels -1 the images that count neither as right nor as wrong


def _identity_group(regex: re.Pattern[str]) -> int:
    """The group named `identity`, else the first that is not named `camera`, else the whole match."""
    groups = [group for group in range(1, regex.groups + 1) if group != regex.groupindex.get("camera")]
    return regex.groupindex.get("identity", groups[0] if groups else 0)


def _search(regex: re.Pattern[str], name: str) -> re.Match[str] | None:
    return regex.search(name if "/" in regex.pattern else posixpath.basename(name))


def read_cameras(names: Iterable[str], pattern: str | None) -> Cameras | None:
    """None unless `pattern` has a group named `camera`."""
    regex = re.compile(pattern or "")
    if "camera" not in regex.groupindex:
        return None
    cameras, is_junk = [], []
    for name in names:
        if not (found := _search(regex, name)):
            raise InputError(f"{name}: its name does not match --label-pattern {pattern}")
        cameras.append(plain_label(found["camera"] or ""))
        is_junk.append(found[_identity_group(regex)] == "-1")
    return Cameras(np.array(cameras), np.array(is_junk))


def label_by_pattern(images: ImageSet, pattern: str) -> LabelledSet:
    regex = re.compile(pattern)
    group = _identity_group(regex)

    def where(image: int) -> str:
        return images.store.where(int(images.items[image]))

    texts = []
    for image in range(len(images)):
        found = _search(regex, images.name(image))
        if not found:
            raise InputError(f"{where(image)}: its name does not match --label-pattern {pattern}")
        texts.append(found[group] or "")
    return LabelledSet(images.source, images.store, images.items, images.notes, *number_labels(texts, where))


def _among(labels: Sequence[str]) -> Callable[[str], bool]:
    wanted = {plain_label(label) for label in labels}
    return lambda name: bool(wanted) and plain_label(name) in wanted


def drop_missing_identities(dataset: LabelledSet, options: ReadOptions) -> LabelledSet:
    """Give no identity to the images whose label stands for a missing value, or is one that the user has named."""
    is_named, is_real = _among(options.no_identity), _among(options.real_identity)
    missing = [
        label
        for label, name in enumerate(dataset.identities)
        if is_named(name) or (name in MISSING and not is_real(name))
    ]
    if not missing:
        return dataset
    without = np.isin(dataset.labels, missing)
    names = first_few([repr(dataset.identities[label]) for label in missing])
    dataset = dataset.with_labels(np.where(without, NO_IDENTITY, dataset.labels))
    return dataset.with_note(f"no identity: {counted(int(without.sum()), 'image')} with the label {names}")


def refuse_catch_all(dataset: LabelledSet, options: ReadOptions) -> None:
    """Stop at a label that seems to mean "anyone else", until the user has said what it is."""
    is_real, sizes = _among(options.real_identity), dataset.sizes()
    same_pairs = sizes * (sizes - 1) // 2
    suspects = [label for label, name in enumerate(dataset.identities) if _CATCH_ALL.fullmatch(name)]
    if len(sizes) > 3:
        second, largest = np.argsort(sizes)[-2:]
        images, pairs = sizes[largest] / sizes.sum(), same_pairs[largest] / max(same_pairs.sum(), 1)
        # LFW's largest person, with 4% of the images and 58% of the same pairs, is well clear of these limits.
        dominates = (images >= 0.25 and pairs > 0.5) or (images >= 0.1 and pairs > 0.9)
        if dominates and sizes[largest] >= max(3 * sizes[second], 10):
            suspects.append(int(largest))
    for label in suspects:
        name = dataset.identities[label]
        if same_pairs[label] and not is_real(name):
            raise InputError(
                f"{dataset.source}: the label {name!r} has {sizes[label] / len(dataset):.0%} of the images and "
                f"{same_pairs[label] / same_pairs.sum():.1%} of the same pairs, and looks like a catch-all; "
                f"give --no-identity {name!r} if it means nobody in particular, or --real-identity {name!r}"
            )
