"""Forgeries: images that imitate an identity. Each is different from that identity, and the same as nothing."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from typing import Sequence

import numpy as np

from caffe_siamese.data.dataset import NO_IDENTITY, LabelledSet, PairSet, has_both_kinds
from caffe_siamese.data.labels import plain_label, refuse_catch_all
from caffe_siamese.data.options import ReadOptions
from caffe_siamese.errors import InputError, counted, first_few

_FORGERY_WORD = re.compile(r"(?<![a-z])(forg(ed|ery|eries|s)?|fakes?|spoofs?|counterfeits?)(?![a-z])", re.IGNORECASE)
_GENUINE_ENDING = re.compile(r"\W*_?(genuine|gen|real|originals?|org|orig)$", re.IGNORECASE)
_ENDING = re.compile(r"(.*\d)([_ -]?[a-z]+)|(.+)([_ -][a-z]+)", re.IGNORECASE)
_FEWEST_TWINS, _SHARE_OF_TWINS = 3, 0.4  # of the identities that are another's name with one and the same ending


def _key(name: str) -> str:
    return plain_label(name).casefold()


def find_writers(names: Sequence[str], suffix: str, genuine: Sequence[str]) -> dict[str, str | None]:
    """For each of `names` that ends in `suffix`: the one of the `genuine` identities that it imitates, if any."""
    forged = dict.fromkeys(name for name in names if name.casefold().endswith(suffix.casefold()))
    if not forged:
        return {}
    writers = {_key(_GENUINE_ENDING.sub("", name)): name for name in genuine if name not in forged}
    writers.update({_key(name): name for name in genuine if name not in forged})
    return {name: writers.get(_key(name[: -len(suffix)].rstrip("_-/ "))) for name in forged}


def mark_forgeries(dataset: LabelledSet, suffix: str) -> LabelledSet:
    """Take the identity `ann` + `suffix` for forgeries of `ann`, or of `ann_real` or the like."""
    writers = find_writers(dataset.identities, suffix, dataset.identities)
    if not writers:
        return dataset
    labels: dict[str | None, int] = {
        None: NO_IDENTITY,
        **{name: label for label, name in enumerate(dataset.identities)},
    }
    forged = [labels[name] for name in writers]
    imitated = np.full(len(labels), NO_IDENTITY)  # the last is for the label NO_IDENTITY
    imitated[forged] = [labels[writer] for writer in writers.values()]
    if orphans := [name for name, writer in writers.items() if writer is None]:
        dataset = dataset.with_note(f"no genuine images beside {first_few(orphans)}")
    marked = replace(dataset, imitated=imitated[dataset.labels])
    return marked.with_labels(np.where(np.isin(dataset.labels, forged), NO_IDENTITY, dataset.labels))


def refuse_unmarked_forgeries(dataset: LabelledSet, suffix: str | None) -> None:
    """Stop where folders of forgeries would pass for further people. An empty `suffix` says that there are none."""
    if suffix == "":
        return
    keys = set(map(_key, dataset.identities))
    parted = [(name, _ENDING.fullmatch(name)) for name in dataset.identities]
    twins = {name: found[2] or found[4] for name, found in parted if found and _key(found[1] or found[3]) in keys}
    worded = [name for name in dataset.identities if _FORGERY_WORD.search(name)]
    ending, count = (Counter(twins.values()).most_common(1) or [("", 0)])[0]
    if count >= max(_FEWEST_TWINS, _SHARE_OF_TWINS * len(keys)) or _FORGERY_WORD.search(ending):
        suspects, advice = [name for name in twins if twins[name] == ending], f"--forgery-suffix={ending}"
    elif len(worded) >= max(1 if len(keys) <= 3 else 2, _SHARE_OF_TWINS / 2 * len(keys)):
        suspects, advice = worded, "--forgery-suffix, with names that are the writer's and then that ending,"
    else:
        return
    raise InputError(
        f"{dataset.source}: {counted(len(suspects), 'identity looks', 'identities look')} like forgeries of others "
        f"({first_few(suspects, 3)}); give {advice} if so, or --forgery-suffix '' if they are people of their own"
    )


def refuse_false_identities(dataset: LabelledSet, options: ReadOptions) -> None:
    """Stop at labels that seem to be no person's: a catch-all, or forgeries."""
    refuse_catch_all(dataset, options)
    refuse_unmarked_forgeries(dataset, options.forgery_suffix)


def skilled_pairs(dataset: LabelledSet) -> PairSet | None:
    """Each writer's genuine images against each other, and against that writer's forgeries. None if either is lacking.

    The images keep their positions, so embeddings of `dataset` fit the result.
    """
    if dataset.imitated is None:
        return None
    writers = dataset.writers()
    order = np.argsort(writers, kind="stable")
    parts = []
    for images in np.split(order, np.flatnonzero(np.diff(writers[order])) + 1):
        is_genuine = dataset.labels[images] != NO_IDENTITY
        genuine, forged = images[is_genuine], images[~is_genuine]
        first, second = np.triu_indices(len(genuine), 1)
        parts.append(np.column_stack([genuine[first], genuine[second], np.ones_like(first)]))
        first, second = np.repeat(genuine, len(forged)), np.tile(forged, len(genuine))
        parts.append(np.column_stack([first, second, np.zeros_like(first)]))
    pairs = PairSet(dataset.source, dataset.store, dataset.items, (), np.concatenate(parts))
    return pairs if has_both_kinds(pairs) else None
