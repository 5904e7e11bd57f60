"""Where the public photos and scans are, and the splits that the benchmarks report on."""

from __future__ import annotations

from pathlib import Path
from typing import Iterable, NamedTuple

import cv2
import numpy as np

from caffe_siamese_tools.evaluation.all_pairs import all_pairs_curve

FORGERY_SUFFIX = "_forg"
FIRST_TEST_WRITER = 49


class Split(NamedTuple):
    train: Path
    test: Path


def _images(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix.lower() in (".jpg", ".png"))


def linked(images: Iterable[Path], target: Path) -> Path:
    """A folder of links to `images`, each under the name of the folder that it is in."""
    for image in images:
        link = target / image.parent.name / image.name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(image.resolve())
    return target


def named_in_folds(pairs: Path, folds: int) -> set[str]:
    """Everyone in the first folds of LFW's pairs.txt."""
    lines = [line.split() for line in pairs.read_text().splitlines()[1 : 1 + 600 * folds]]
    return {word for words in lines for word in words if not word.isdigit()}


def lfw_split(lfw: Path, pairs: Path, folder: Path) -> Split:
    """Test on everyone in folds 1 and 2. Train on the other people who have two images or more."""
    tested, people = named_in_folds(pairs, 2), {person.name: _images(person) for person in sorted(lfw.iterdir())}
    train = (image for name, images in people.items() if name not in tested and len(images) > 1 for image in images)
    return Split(linked(train, folder / "train"), linked((i for name in tested for i in people[name]), folder / "test"))


def signature_split(signatures: Path, folder: Path) -> Split:
    images = [image for writer in sorted(signatures.iterdir()) for image in _images(writer)]
    train = [image for image in images if int(image.parent.name[:3]) < FIRST_TEST_WRITER]
    return Split(linked(train, folder / "train"), linked(set(images).difference(train), folder / "test"))


def few_of(identities: Iterable[Path], draw: int, folder: Path) -> Split:
    """Ten images each of 40 identities, of those that have so many: 30 to train on, and 10 to test."""
    rng = np.random.RandomState(draw)
    usable = [images for images in map(_images, sorted(identities)) if len(images) >= 10]
    chosen = [usable[index] for index in rng.permutation(len(usable))[:40]]
    for number, images in enumerate(chosen):
        target = folder / ("train" if number < 30 else "test") / f"{number:02}"
        target.mkdir(parents=True)
        for index in rng.permutation(len(images))[:10]:
            (target / images[index].name).symlink_to(images[index].resolve())
    return Split(folder / "train", folder / "test")


def pasted(lfw: Path, pairs: Path, target: Path) -> Path:
    """The listed people's faces, turned by up to 30 degrees, scaled by 0.8 to 2.5, and put into 640 x 480 pictures."""
    rng = np.random.RandomState(0)
    for line in pairs.read_text().splitlines()[1:]:
        words = line.split()
        for name, number in (words[:2], (words[0] if len(words) == 3 else words[2], words[-1])):
            relative = Path(name, f"{name}_{int(number):04}.jpg")
            if (target / relative).exists():
                continue
            face = np.asarray(cv2.imread(str(lfw / relative)))
            picture = cv2.resize(rng.randint(256, size=(6, 8, 3)).astype(np.uint8), (640, 480))
            matrix = cv2.getRotationMatrix2D((56, 56), rng.uniform(-30, 30), rng.uniform(0.8, 2.5))
            matrix[:, 2] = matrix[:, 2] + rng.uniform((160, 160), (480, 320)) - 56
            cv2.warpAffine(face, matrix, (640, 480), picture, cv2.INTER_CUBIC, cv2.BORDER_TRANSPARENT)
            (target / name).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(target / relative), picture)
    return target


def raw_pixel_error(test: Path) -> float:
    """The equal error rate of comparing the files' pixels as they are."""
    paths = sorted(test.glob("*/*"))
    rows = np.array([np.ravel(np.asarray(cv2.imread(str(path)))) for path in paths], np.float32)
    return all_pairs_curve(
        rows, np.unique([path.parent.name for path in paths], return_inverse=True)[1]
    ).equal_error_rate()
