import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caffe_siamese.data.dataset import PairSet
from caffe_siamese.data.holdout import hold_out
from caffe_siamese.errors import InputError
from support_data import dataset_of, labels_of, named


@settings(max_examples=100)
@given(
    st.lists(st.sampled_from([1, 2, 3, 4, 9, 60]), max_size=50), st.floats(0.01, 0.5), st.sampled_from([0, 0, 1, 2, 30])
)
def test_a_split_loses_nothing_shares_nothing_and_has_both_kinds_on_both_sides(sizes, share, strangers):
    dataset = dataset_of([4, 2, *sizes], strangers)
    train, validation, kind = hold_out(dataset, share)
    assert sorted(named(train) + named(validation)) == sorted(named(dataset))
    assert all(train.count_pairs() + validation.count_pairs())
    assert set(train.identities).isdisjoint(validation.identities) == kind.startswith("whole identities")
    assert named(hold_out(dataset, share).validation) == named(validation)


@pytest.mark.parametrize(
    "sizes, images, identities",
    [([10] * 100, 100, 10), ([10] * 20, 40, 4), ([50] * 19, 95, 19), ([9000] * 10, 2000, 10), ([2] * 10, 4, 2)],
)
def test_how_much_is_held_out(sizes, images, identities):
    validation = hold_out(dataset_of(sizes), 0.1).validation
    assert (len(validation), len(validation.identities)) == (images, identities)


def test_an_outsize_identity_stays_in_training():
    for place in range(25):
        assert len(hold_out(dataset_of(np.insert([5] * 24, place, 500)), 0.1).validation) == 20


@pytest.mark.parametrize(
    "sizes, message", [([2, 2], "too few"), ([9], "no different pair"), ([1, 1, 1], "no same pair")]
)
def test_too_little_data_is_refused(sizes, message):
    with pytest.raises(InputError, match=message):
        hold_out(dataset_of(sizes), 0.1)


@pytest.mark.parametrize("identities", [5, 40])
def test_each_held_out_pair_has_an_unseen_image(identities):
    labels = labels_of([200 // identities] * identities)
    order = labels.argsort()
    a, b = np.concatenate([[order[:-1], order[1:]], [np.arange(199), np.arange(1, 200)]], axis=1)
    pairs = np.column_stack([a, b, labels[a] == labels[b]])
    train, validation, _ = hold_out(PairSet("pairs", None, np.arange(200), (), pairs), 0.1)
    seen, held = (part.items[part.pairs[:, :2]] for part in (train, validation))
    assert sorted(seen.tolist() + held.tolist()) == sorted(pairs[:, :2].tolist())
    assert not np.isin(held, seen).all(axis=1).any() and 40 <= len(held) < 60
