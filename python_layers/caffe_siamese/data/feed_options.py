"""The options of `PairData`. docs/data.md describes each."""

from __future__ import annotations

from dataclasses import dataclass, replace

from caffe_siamese.data.augmentation import Augmentation
from caffe_siamese.data.dataset import ImageSet
from caffe_siamese.data.new_identities import NewIdentities
from caffe_siamese.data.preprocessing import MAX_SIDE, Preprocessing
from caffe_siamese.data.selection import SourceOptions, first_size
from caffe_siamese.errors import InputError
from caffe_siamese.options import FLAG, TEXT, choice, integer, number, option

MAX_BATCH = 65_536


@dataclass(frozen=True)
class FeedOptions(SourceOptions, Augmentation, NewIdentities, Preprocessing):
    channels: int = option(choice(1, 3), 3)
    height: int = option(integer(0, MAX_SIDE), 0)
    width: int = option(integer(0, MAX_SIDE), 0)
    decode: str = option(choice("viewer", "caffe"), "")  # the default depends on `batches`
    face_detector: str | None = option(TEXT, None)
    mean_file: str | None = option(TEXT, None)
    batch_size: int = option(integer(1, MAX_BATCH), 64)
    batches: str | None = option(choice("groups", "adjacent", "halves", "listed"), None)
    images_per_identity: int = option(integer(2), 4)
    within_folders: bool = option(FLAG, False)
    same_ratio: float = option(number(0, 1), 0.5)
    block: int = option(integer(1), 2)
    shuffle: bool = option(FLAG, True)
    seed: int = option(integer(0), 0)
    test_batches: int | None = option(integer(1), None)
    resumable: bool = option(FLAG, True)

    def __post_init__(self) -> None:
        if not self.source:
            raise InputError("option 'source' is missing, wanted a folder, a list, a database or an IDX file")
        if bool(self.height) != bool(self.width):
            raise InputError("found just one of height and width, wanted both or neither")
        if self.within_folders and self.batches != "groups":
            raise InputError("found within_folders, which wants batches: groups")
        if self.mirror and self.mirror_identities:
            raise InputError("found mirror and mirror_identities, wanted one: a mirror image is the same or it is not")
        if self.height:
            super().__post_init__()
        if not self.decode:  # listed batches stand in for Caffe's ImageData layer
            object.__setattr__(self, "decode", "caffe" if self.batches == "listed" else "viewer")

    def sized_for(self, images: ImageSet) -> FeedOptions:
        """With the size of the first image, if none was given."""
        if self.height:
            return self
        height, width = first_size(images)
        return replace(self, height=height, width=width)
