"""A folder of images per identity."""

from __future__ import annotations

import os
import re
from typing import Iterator

import numpy as np

from caffe_siamese.data.dataset import NO_IDENTITY, ImageSet, LabelledSet
from caffe_siamese.data.files import Files, is_image_name
from caffe_siamese.errors import InputError, counted

_PART = re.compile(
    r"(?:bounding_box_|images?_)?"
    r"(?:(?P<train>train(?:ing)?)|(?P<validation>val(?:id(?:ation)?)?|dev)|(?P<test>test(?:ing)?|eval(?:uation)?)"
    r"|(?P<query>query|probes?)|(?P<gallery>gallery))"
    r"(?:[_ -]?(?:set|data|images))?",
    re.IGNORECASE,
)
_MAIN_PART_WORD = re.compile(r"(?<![a-z])(train(ing|val)?|test(ing)?|gallery)(set|data)?(?![a-z])", re.IGNORECASE)
_PART_WORD = re.compile(
    rf"{_MAIN_PART_WORD.pattern}|(?<![a-z])(val(id(ation)?)?|dev|eval(uation)?|hold_?out|query|probes?)(set|data)?(?![a-z])",
    re.IGNORECASE,
)


def part_named(name: str) -> str | None:
    """Which part of a split a folder's name stands for: `part_named("Training_set")` is "train"."""
    found = _PART.fullmatch(name)
    return found.lastgroup if found else None


def split_parts(folder: str) -> dict[str, str]:
    """The paths of the "train", "validation" and "test" folders, if `folder` holds the first and another."""
    if not os.path.isdir(folder):
        return {}
    paths = {part_named(name): os.path.join(folder, name) for name in sorted(os.listdir(folder))}
    parts = {part: paths[part] for part in ("train", "validation", "test") if os.path.isdir(paths.get(part, ""))}
    return parts if "train" in parts and len(parts) > 1 else {}


def refuse_identities_in_parts(dataset: LabelledSet) -> None:
    """Stop where `query/ann` and `gallery/ann`, or `ann/train` and `ann/test`, would count as two identities."""
    found: dict[str, list[str]] = {}
    for name in dataset.identities:
        if "/" in name and _PART_WORD.search(name):
            found.setdefault("/".join("*" if _PART_WORD.search(step) else step for step in name.split("/")), []).append(
                name
            )
    for names in found.values():
        # Val_Kilmer/1 and Dev_Patel/1 are no split.
        if len(names) > 1 and any(
            _MAIN_PART_WORD.search(name) or all(map(part_named, name.split("/")[:-1])) for name in names
        ):
            raise InputError(
                f"{dataset.source}: the folders {names[0]} and {names[1]} look like one identity in two parts "
                "of a split; give one part, or a list, or --label-pattern"
            )


def read_folder(root: str) -> ImageSet:
    """Each folder under `root` that holds images is one identity. Images that lie in `root` itself have none."""
    folders = dict(_image_folders(root))
    if not folders:
        raise InputError(f"{root}: found no images, IDX files or database; wanted a folder of images per identity")
    paths = [prefix + name for prefix, names in folders.items() for name in names]
    store, items = Files(root, paths), np.arange(len(paths))
    loose = folders.pop("", [])  # these come first
    if not folders:
        return ImageSet(root, store, items, ())
    labels = np.repeat([NO_IDENTITY, *range(len(folders))], [len(loose), *map(len, folders.values())])
    dataset = LabelledSet(root, store, items, (), labels, [prefix[:-1] for prefix in folders])
    if loose:
        return dataset.with_note(f"no identity: {counted(len(loose), 'image')} beside the folders, such as {loose[0]}")
    return dataset


def _image_folders(root: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder's prefix and image names, in an order that is the same on every machine."""
    pending, seen = [""], set()
    while pending:
        prefix = pending.pop()
        folder = os.path.join(root, prefix)
        status = os.stat(folder)
        if (status.st_dev, status.st_ino) in seen:  # reached again through a link
            continue
        seen.add((status.st_dev, status.st_ino))
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith((".", "__MACOSX", "@eaDir"))]
        entries.sort(key=lambda entry: entry.name)
        pending += [f"{prefix}{entry.name}/" for entry in reversed(entries) if entry.is_dir()]
        names = [entry.name for entry in entries if is_image_name(entry.name) and not entry.is_dir()]
        if names:
            yield prefix, names
