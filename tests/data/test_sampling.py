from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats

from caffe_siamese.data import sampling
from support_data import labels_of

SIZES = st.lists(st.sampled_from([1, 1, 2, 3, 5, 40, 900]), min_size=2, max_size=30).filter(lambda s: max(s) > 1)


def drawn(sampler, rows, numbers):
    """With a slice of a wider table, as in PairData, so that no other kernel is compiled."""
    tables = {number: sampling.random_table((0, 0), number, rows, 12) for number in numbers}
    return [sampler.draw(number, tables[number][:, -sampling.DRAWS_PER_ROW :]) for number in numbers]


def test_draws_are_uniform_and_shared_by_no_batch_seed_or_rank():
    seeds, numbers = [(0, 0), (0, 1), (1, 0)], [0, 1, 2**40]
    values = np.ravel([sampling.random_table(seed, number, 100, 12) for seed in seeds for number in numbers])
    assert len(set(values)) == len(values) and stats.kstest(values, "uniform").pvalue > 0.001


@settings(max_examples=200)
@given(SIZES, st.integers(3, 130), st.integers(2, 9))
@example([2, 1], 3, 4)
@example([900, 2], 128, 2)
def test_groups_repeat_no_image_and_hold_both_kinds_of_pair(sizes, rows, per_identity):
    labels, rows = labels_of(sizes), min(rows, sum(sizes))
    *batches, again = drawn(sampling.Groups(labels, rows, per_identity), rows, [0, 1, 2, 0])
    np.testing.assert_array_equal(again, batches[0])
    for batch in batches:
        assert len(set(batch.images)) == rows and 1 < len(set(batch.labels)) < rows
        np.testing.assert_array_equal(batch.labels, labels[batch.images])


@settings(max_examples=100)
@given(SIZES, st.integers(3, 130), st.integers(1, 5))
def test_so_do_groups_within_folders(sizes, rows, folders):
    labels, rows = labels_of(sizes), min(rows, sum(sizes))
    for batch in drawn(sampling.Groups(labels, rows, 4, np.arange(len(sizes)) % folders), rows, range(3)):
        assert len(set(batch.images)) == rows and 1 < len(set(batch.labels)) < rows
        np.testing.assert_array_equal(batch.labels, labels[batch.images])


def test_groups_within_folders_come_from_few_folders_and_favour_no_identity():
    folders = np.repeat(np.arange(20), [20, 60] * 10)
    batches = drawn(sampling.Groups(labels_of([4] * 800), 64, 4, folders), 64, range(2000))
    assert np.mean([len(set(folders[batch.labels])) for batch in batches]) < 3  # and 10 at random
    counts = np.bincount(np.concatenate([batch.labels[::4] for batch in batches]))
    assert counts.min() > 10 and counts[folders % 2 == 0].mean() == pytest.approx(counts.mean(), rel=0.15)


@pytest.mark.parametrize(
    "sizes, wanted",
    [([9] * 20, [4] * 8), ([50] * 2, [16] * 2), ([50, 2], [2, 30]), ([4] * 6 + [1] * 99, [1] * 8 + [4] * 6)],
)
def test_groups_are_p_by_k_where_the_data_allows(sizes, wanted):
    for batch in drawn(sampling.Groups(labels_of(sizes), 32, 4), 32, range(5)):
        assert sorted(Counter(batch.labels).values()) == wanted


@pytest.mark.parametrize("make", [lambda y: sampling.Groups(y, 4, 2), lambda y: sampling.RandomPairs(y, 4, 1)])
def test_every_same_pair_is_as_likely_as_any_other(make):
    batches = drawn(make(labels_of([5] * 4)), 4, range(1500))
    counts = Counter(tuple(pair) for batch in batches for pair in batch.images.reshape(2, 2))
    assert len(counts) == 4 * 5 * 4 and stats.chisquare(list(counts.values())).pvalue > 0.001


@settings(max_examples=100)
@given(SIZES, st.integers(1, 40), st.floats(0, 1))
def test_pairs_keep_the_ratio_and_never_pair_an_image_with_itself(sizes, pairs, ratio):
    labels, same = labels_of(sizes), 0
    for number, batch in enumerate(drawn(sampling.RandomPairs(labels, 2 * pairs, ratio), 2 * pairs, range(6)), 1):
        np.testing.assert_array_equal(batch.labels, labels[batch.images])
        assert (batch.images[::2] != batch.images[1::2]).all()
        same += (batch.labels[::2] == batch.labels[1::2]).sum()
        assert abs(same - number * pairs * ratio) <= 0.5 + 1e-9


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 12))
def test_given_pairs_are_gone_through_evenly(same, different, pairs):
    table = [(2 * n, 2 * n + 1, int(n < same)) for n in range(same + different)]
    batches = drawn(sampling.GivenPairs(np.array(table), 2 * pairs, 0.5, (0,)), 2 * pairs, range(20))
    counts = Counter(row for x, y in batches for row in zip(x[::2], x[1::2], y[::2] == y[1::2]))
    assert set(counts) == set(table)
    for kind in table[:same], table[same:]:
        times = [counts[row] for row in kind]
        assert sum(times) == 10 * pairs and max(times) - min(times) <= 1


def test_listed_blocks_stay_together_and_are_shuffled_anew():
    lines = sampling.Batch(np.arange(31), np.arange(31) + 100)
    first, second = drawn(sampling.Listed(lines, 30, 3, (0,)), 30, range(2))
    assert first.images.tolist() != second.images.tolist()
    for batch in first, second:
        assert sorted((batch.labels - 100).reshape(10, 3).tolist()) == np.arange(30).reshape(10, 3).tolist()


@settings(max_examples=100)
@given(st.lists(st.sampled_from([1, 2, 5]), max_size=9), st.integers(1, 40), st.integers(2, 16))
def test_images_without_an_identity_are_never_paired_with_each_other(sizes, strangers, pairs):
    labels = labels_of([strangers, 3, *sizes]) - 1
    rows = min(2 * pairs, sampling.largest_group_batch(labels))
    for batch in drawn(sampling.Groups(labels, rows, 4), rows, range(5)):
        assert (labels[batch.images] == -1).sum() <= 1 and len(set(batch.images)) == rows
        assert len(set(batch.labels)) > 1
        np.testing.assert_array_equal(batch.labels, np.where(labels == -1, len(sizes) + 1, labels)[batch.images])
    for batch in drawn(sampling.RandomPairs(labels, 2 * pairs, 0.5), 2 * pairs, range(5)):
        assert not (labels[batch.images] == -1).reshape(-1, 2).all(axis=1).any()


def test_every_image_without_an_identity_serves_as_a_negative():
    labels = labels_of([10, 4, 4, 4]) - 1
    for sampler in sampling.Groups(labels, 8, 4), sampling.RandomPairs(labels, 8, 0.5):
        assert {image for batch in drawn(sampler, 8, range(200)) for image in batch.images} == set(range(22))
