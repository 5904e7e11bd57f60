"""Reading, splitting and drawing forgeries."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe_siamese.data.forgeries import mark_forgeries, refuse_unmarked_forgeries, skilled_pairs
from caffe_siamese.data.forgery_sampling import GroupsWithForgeries, PairsWithForgeries
from caffe_siamese.data.holdout import hold_out
from caffe_siamese.data.sampling import DRAWS_PER_ROW, random_table
from caffe_siamese.errors import InputError
from support_data import dataset_of

WRITERS = st.lists(st.tuples(st.integers(4, 9), st.integers(0, 7)), min_size=3, max_size=30).filter(lambda w: w[0][1])


def named(names, sizes=None, strangers=0):
    return replace(dataset_of(sizes or [2] * len(names), strangers), identities=names)


def signatures(writers, strangers=0):
    """`writers` has each one's numbers of genuine and of forged images. Also returns the folder of each item."""
    sizes = {f"w{n}{end}": size for n, both in enumerate(writers) for end, size in zip(("", "_forg"), both) if size}
    plain = named(list(sizes), list(sizes.values()), strangers)
    return mark_forgeries(plain, "_forg"), np.array([plain.identity(image) for image in range(len(plain))])


def writer_of(dataset, image):
    return dataset.identities[dataset.imitated[image]]


@pytest.mark.parametrize(
    ("names", "suffix"),
    [
        (["ann", "ann_forg", "bob"], "_forg"),
        (["ann", "Ann_FORG", "bob"], "_forg"),
        (["ann", "ann_forg", "bob"], "forg"),
        (["7", "007_forg", "8"], "_forg"),
        (["ann/genuine", "ann/forged", "bob/genuine"], "/forged"),
        (["ann_real", "ann_fake", "bob_real"], "_fake"),
    ],
)
def test_a_forgery_finds_its_writer(names, suffix):
    dataset = mark_forgeries(named(names), suffix)
    assert list(dataset.identities) == [names[0], names[2]] and dataset.count_pairs()[0] == 2
    assert [writer_of(dataset, image) for image in np.flatnonzero(dataset.is_forgery())] == [names[0]] * 2


def test_forgeries_of_nobody_have_no_identity():
    dataset = mark_forgeries(named(["ann", "bob", "cy_forg"]), "_forg")
    assert dataset.describe() == "4 images of 2 identities and 2 of none" and "cy_forg" in dataset.notes[-1]


@pytest.mark.parametrize(
    "names",
    [
        ["001", "001_forg", "002", "003", "004", "005"],
        ["full_forg", "full_org"],
        ["1", "1f", "2", "2f", "3", "3f"],
        ["a-x", "a", "b-x", "b", "c-x", "c"],
        ["forged/ann", "forged/bob", "genuine/ann", "genuine/bob"],
        ["ann/fake", "ann/real", "bob/fake", "bob/real"],
    ],
)
def test_folders_of_forgeries_do_not_pass_for_people(names):
    with pytest.raises(InputError, match="--forgery-suffix"):
        refuse_unmarked_forgeries(named(names), None)
    refuse_unmarked_forgeries(named(names), "")


@pytest.mark.parametrize(
    "names",
    [["Al_Gore", "Al_Gore_Jr", "Bo", "Cy"], ["Ann_Forge", "Forgacs", "Fakhri"], ["ann", "ann_lee", "bo", "bo_wu"]],
)
def test_people_pass(names):
    assert refuse_unmarked_forgeries(named(names), None) is None


@given(WRITERS, st.integers(0, 3))
def test_skilled_pairs_against_a_loop(writers, strangers):
    dataset, folders = signatures(writers, strangers)
    wanted = set()
    for a, b in itertools.permutations(range(len(dataset)), 2):
        if folders[a] and "_" not in folders[a] and folders[b] in (folders[a], folders[a] + "_forg"):
            wanted.add((min(a, b), max(a, b), folders[a] == folders[b]))
    found = [(min(a, b), max(a, b), same) for a, b, same in skilled_pairs(dataset).pairs.tolist()]
    assert len(found) == len(wanted) and set(found) == wanted


@given(WRITERS)
def test_forgeries_are_held_out_with_their_writers(writers):
    dataset, folders = signatures(writers)
    split = hold_out(dataset, 0.2)
    assert sorted([*split.train.items, *split.validation.items]) == list(dataset.items)
    for part in split[:2]:
        for image, item in enumerate(part.items):
            assert folders[item] == (part.identity(image) or writer_of(part, image) + "_forg")
    if len(writers) >= 20:
        assert not set(split.train.identities) & set(split.validation.identities)


@given(WRITERS, st.integers(4, 12), st.integers(0, 99))
def test_a_group_batch_sets_forgeries_against_their_writers(writers, rows, number):
    dataset, folders = signatures(writers)
    sampler = GroupsWithForgeries(dataset.labels, dataset.imitated, rows, 2)
    images, labels = sampler.draw(number, random_table((0, 0), number, rows, DRAWS_PER_ROW))
    names, forged = folders[images], dataset.is_forgery()[images]
    assert len(set(images)) == rows and 1 <= forged.sum() <= (rows + 1) // 2
    for a, b in itertools.combinations(range(rows), 2):
        assert (labels[a] == labels[b]) == (names[a] == names[b] and not forged[a])
    own = {f"{name}_forg" for name in names[~forged]}
    assert sum(name in own for name in names) == min(forged.sum(), sum(name in own for name in folders))


def test_pairs_have_skilled_and_random_forgeries():
    dataset, folders = signatures([(5, 3)] * 6)
    sampler = PairsWithForgeries(dataset.labels, dataset.imitated, 800, 0.5)
    images, labels = sampler.draw(0, random_table((0, 0), 0, 800, DRAWS_PER_ROW))
    first, second = folders[images].reshape(-1, 2).T
    assert ((labels[::2] == labels[1::2]) == (first == second)).all() and (first == second).sum() == 200
    skilled = [b == a + "_forg" for a, b in zip(first, second)]
    assert 70 < sum(skilled) == dataset.is_forgery()[images].sum() < 130


@pytest.mark.parametrize("writers", [[(10, 8)] * 5 + [(10, 0)] * 35, [(10, 2)] * 10, [(10, 1)] * 15, [(20, 20)]])
def test_both_sides_of_a_split_have_enough_skilled_pairs(writers):
    for part in hold_out(signatures(writers)[0], 0.27)[:2]:
        assert min(skilled_pairs(part).count_pairs()) >= 10


@pytest.mark.parametrize(("sampler", "setting"), [(GroupsWithForgeries, 4), (PairsWithForgeries, 0.5)])
def test_one_writer_alone_meets_forgeries(sampler, setting):
    dataset, _ = signatures([(20, 20)])
    images, labels = sampler(dataset.labels, dataset.imitated, 32, setting).draw(0, random_table((0, 0), 0, 32, 3))
    forged = dataset.is_forgery()[images]
    assert 4 <= forged.sum() <= 16 and ((labels == 0) == ~forged).all() and len(set(labels)) == 1 + forged.sum()
