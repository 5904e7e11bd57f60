import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from caffe_siamese.data.copies import once_per_identity, without_copies
from caffe_siamese.data.dataset import LabelledSet, PairSet
from caffe_siamese.data.files import Files
from caffe_siamese.data.fingerprints import FINGERPRINT, fingerprint

IMAGES = st.lists(st.tuples(st.integers(0, 9), st.integers(-1, 3)), min_size=1, max_size=25)  # a picture and a label


def prints(pictures):
    return np.array([fingerprint(np.full((2, 2, 1), value, np.uint8), False) for value in pictures], FINGERPRINT)


@settings(max_examples=200)
@given(IMAGES)
def test_copies_count_once_and_a_disputed_picture_does_not_train(images):
    pictures, labels = np.array(images).T
    dataset = LabelledSet("", Files("", ["x"] * len(images)), np.arange(len(images)), (), labels, "abcd")
    owners = {picture: {label for other, label in images if other == picture and label >= 0} for picture in pictures}
    scored = sorted((picture, label) for picture, found in owners.items() for label in found or [-1])
    trained = [(picture, label) for picture, label in scored if len(owners[picture]) < 2]
    for reduce, wanted in (once_per_identity, scored), (without_copies, trained):
        kept = reduce(dataset, prints(pictures))
        assert sorted(images[item] for item in kept.items) == wanted
        assert [kept.identity(image) for image in range(len(kept))] == [dataset.identity(item) for item in kept.items]
        assert bool(kept.notes) == (len(kept) < len(dataset))


def test_listed_pairs_share_one_image_for_all_its_copies():
    pairs = np.array([[0, 1, 1], [2, 3, 0], [0, 2, 1]])
    kept = without_copies(PairSet("", Files("", list("abcd")), np.arange(4), (), pairs), prints([7, 8, 7, 9]))
    assert [[kept.name(a), kept.name(b), same] for a, b, same in kept.pairs] == [["a", "b", 1], ["a", "d", 0]]
