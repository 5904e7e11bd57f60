"""The figures for probes that search a gallery."""

from __future__ import annotations

from typing import Any

import numpy as np

from caffe_siamese.data.dataset import FEWEST_PAIRS, NO_IDENTITY, LabelledSet, lacking, with_own_labels
from caffe_siamese.data.labels import Cameras, plain_label, read_cameras
from caffe_siamese.data.options import ReadOptions
from caffe_siamese.errors import InputError
from caffe_siamese_tools.evaluation import scores
from caffe_siamese_tools.evaluation.curve import Curve
from caffe_siamese_tools.evaluation.enrolment import forged_writers
from caffe_siamese_tools.evaluation.gallery import Gallery, usual_far
from caffe_siamese_tools.evaluation.intervals import mean_interval, pair_intervals
from caffe_siamese_tools.evaluation.sampled_pairs import SampledPairs
from caffe_siamese_tools.model.embeddings_file import Embeddings
from caffe_siamese_tools.run.card import ModelCard

STRANGER_RATES = ("1e-1", "1e-2", "1e-3")
_BLOCK_VALUES = 2**22
_COPY = 1e-4  # of an embedding's length; a gallery image that is nearer than this is the probe itself


def search_figures(
    probes: LabelledSet, rows: np.ndarray, enrolled: Embeddings, card: ModelCard, options: ReadOptions
) -> dict[str, Any]:
    """`rows` are the probes' embeddings."""
    pattern = options.label_pattern
    names, labels = np.unique([plain_label(label) for label in enrolled.labels.tolist()], return_inverse=True)
    numbers = {name: number for number, name in enumerate(names.tolist()) if name}
    in_gallery = np.array([numbers.get(plain_label(name), NO_IDENTITY) for name in (*probes.identities, "")])
    wanted = in_gallery[probes.labels]  # the gallery's number for each probe's identity

    probe_cameras = read_cameras(map(probes.name, range(len(probes))), pattern)
    cameras = read_cameras(enrolled.paths.tolist(), pattern) if probe_cameras else None
    ranks, precisions, is_enrolled = rank_probes(rows, wanted, probe_cameras, enrolled.rows, labels, cameras)
    ranked = ranks > 0
    if not ranked.any():
        raise InputError(f"{probes.source}: no image has another of its identity in the gallery")
    figures: dict[str, Any] = {"probes": int(ranked.sum()), "gallery_images": len(labels), "intervals": {}}
    for name, values in ("rank_1", ranks[ranked] <= 1), ("rank_5", ranks[ranked] <= 5), ("map", precisions[ranked]):
        figures[name] = float(values.mean())
        figures["intervals"][name] = mean_interval(values.astype(float), wanted[ranked])

    gallery = Gallery(enrolled.rows.copy(), names[labels], card.normalize, "")
    imitated = forged_writers(probes, options, enrolled)
    is_genuine = np.array([writer is None for writer in imitated])
    is_new = ~is_enrolled & is_genuine
    if (wanted[is_new] == NO_IDENTITY).any() and (wanted[is_new] != NO_IDENTITY).any():
        truths = np.where(wanted[is_new] == NO_IDENTITY, "", names[wanted[is_new]])
        figures["open_set"] = _open_set(gallery, rows[is_new], truths, probes.labels[is_new], card)
    if not is_genuine.all():
        claimed = np.where(is_genuine, wanted, [numbers.get(plain_label(name or ""), NO_IDENTITY) for name in imitated])
        claimed[is_enrolled] = NO_IDENTITY
        if found := _against_references(gallery, rows, claimed, names, is_genuine):
            figures["references"] = found
    return figures


def rank_probes(
    rows: np.ndarray,
    wanted: np.ndarray,
    own_cameras: Cameras | None,
    gallery: np.ndarray,
    labels: np.ndarray,
    cameras: Cameras | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each probe's rank of its first hit, or 0 if it has none; its average precision; and whether it is enrolled.

    Of images equally far, wrong ones come first. With cameras, Market-1501's rule holds (Zheng and others 2015).
    """
    ranks, precisions, is_enrolled = np.zeros(len(rows), int), np.zeros(len(rows)), np.zeros(len(rows), bool)
    middle = gallery.mean(axis=0, dtype=np.float64)
    centred = gallery - middle
    norms, step = np.einsum("ij,ij->i", centred, centred), max(_BLOCK_VALUES // len(gallery), 1)
    for start in range(0, len(rows), step):
        block = rows[start : start + step] - middle
        squares = norms - 2 * block @ centred.T + np.einsum("ij,ij->i", block, block)[:, None]
        for probe, line in enumerate(squares.astype(np.float32), start):
            is_hit, is_copy = labels == wanted[probe], line <= _COPY**2 * (rows[probe] @ rows[probe])
            counts = ~(is_copy & is_hit)
            is_enrolled[probe] = not counts.all()
            if cameras and own_cameras:
                counts &= ~cameras.is_junk & ~(is_hit & (cameras.names == own_cameras.names[probe]))
            hits = np.sort(line[is_hit & counts])
            if len(hits):
                wrong_before = np.bincount(np.searchsorted(hits, line[~is_hit & counts]), minlength=len(hits)).cumsum()
                found = np.arange(1, len(hits) + 1)
                places = found + wrong_before[: len(hits)]
                ranks[probe], precisions[probe] = places[0], (found / places).mean()
    return ranks, precisions, is_enrolled


def _open_set(
    gallery: Gallery, rows: np.ndarray, truths: np.ndarray, labels: np.ndarray, card: ModelCard
) -> dict[str, Any]:
    """What `identify` would answer. A stranger's truth is empty."""
    best = [gallery.nearest(row, 1)[0] for row in rows]
    distances, is_right = np.array([each.distance for each in best]), truths == [each.identity for each in best]
    is_stranger = truths == ""
    strangers, known = np.sort(distances[is_stranger]), int((~is_stranger).sum())
    figures: dict[str, Any] = {"identities": len(gallery), "known_probes": known, "strangers": len(strangers)}
    figures["identified_at_far"] = {}
    for name in STRANGER_RATES:
        allowed = int(float(name) * len(strangers) + 1e-9)
        rate = float((is_right & (distances < strangers[allowed])).sum() / known) if allowed else None
        figures["identified_at_far"][name] = rate
    if card.threshold and min(known, len(strangers)) >= FEWEST_PAIRS:
        threshold = gallery.threshold(card.threshold, None)
        is_named = distances <= threshold
        figures["at_threshold"] = {
            "threshold": threshold,
            "intended_far": usual_far(card.threshold),
            "strangers_named": float(is_named[is_stranger].mean()),
            "identified": float((is_named & is_right).sum() / known),
            "misnamed": float((is_named & ~is_right & ~is_stranger).sum() / known),
        }
        people = with_own_labels(labels)
        figures["intervals"] = {
            "strangers_named": mean_interval(is_named[is_stranger].astype(float), people[is_stranger]),
            "identified": mean_interval((is_named & is_right)[~is_stranger].astype(float), people[~is_stranger]),
        }
    return figures


def _against_references(
    gallery: Gallery, rows: np.ndarray, claimed: np.ndarray, names: np.ndarray, is_genuine: np.ndarray
) -> dict[str, Any] | None:
    """Each signature, genuine or forged, against the template of the writer whom it claims to be."""
    used = np.flatnonzero(claimed != NO_IDENTITY)
    same = is_genuine[used]
    if lacking(int(same.sum()), int((~same).sum())):
        return None
    places = {name: place for place, name in enumerate(gallery.identities.tolist())}
    templates = np.array([places[name] for name in names[claimed[used]].tolist()])
    distances = np.linalg.norm(rows[used] - gallery.templates[templates], axis=1)
    figures = scores.curve_figures(Curve.of_pairs(distances, same), None)
    # For the intervals, the templates count as further images.
    images = np.column_stack([np.arange(len(used)), len(used) + templates])
    pairs = SampledPairs(images, same, distances, np.append(templates, np.arange(len(gallery))))
    return {**figures, "intervals": pair_intervals(pairs, figures)}
