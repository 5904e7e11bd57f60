"""From the options and the data to what the net is trained to do."""

from __future__ import annotations

from caffe_siamese.data.dataset import Dataset, LabelledSet
from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets.layouts import ALL_PAIRS, IDENTITY2VERIFY, LAYOUTS, SLICE, Layout
from caffe_siamese_tools.nets.losses import LOSSES, loss_named
from caffe_siamese_tools.nets.objective import Objective
from caffe_siamese_tools.run.options import TrainOptions


def objective_of(options: TrainOptions, layout: Layout) -> Objective:
    return Objective(
        layout,
        loss_named(options.loss, layout.takes_groups),
        options.native,
        options.normalize,
        options.verification_weight,
        options.identification_weight,
        options.margin,
        options.positive_margin,
        options.loss_options,
    )


def choose_objective(options: TrainOptions, dataset: Dataset) -> Objective:
    loss = options.loss
    forms = [form for form in LOSSES if form.name == loss]
    if options.native and not any(form.native_type for form in forms):
        raise InputError(f"--native: Caffe has no {loss} loss; leave out one of --native and --loss")
    if all(form.feature_bottoms == 1 for form in forms):
        _require_identities(dataset, f"--loss {loss}")
    if options.layout:
        layout = LAYOUTS[options.layout]
    elif isinstance(dataset, LabelledSet):
        layout = IDENTITY2VERIFY if options.native else ALL_PAIRS
    else:
        layout = SLICE
    objective = objective_of(options, layout)
    if options.native:
        _check_native(objective)
    _check_data(options, layout, dataset)
    if not options.verification_weight and not options.identification_weight:
        raise InputError("--verification-weight and --identification-weight are both 0, so nothing would be learnt")
    if objective.loss.normalizes and not options.normalize:
        raise InputError(f"--no-normalize: the {loss} loss learns only directions; choose another --loss")
    _check_margins(objective)
    return objective


def _check_native(objective: Objective) -> None:
    if not objective.loss.native_type:
        raise InputError(f"--native: Caffe has no {objective.layout.name} loss; choose another --layout")
    if objective.given_positive_margin:
        raise InputError("--native: Caffe's own loss has no positive margin")
    if objective.given_options:
        raise InputError("--native: --loss-options are for our layers; Caffe's own loss takes only --margin")


def _check_data(options: TrainOptions, layout: Layout, dataset: Dataset) -> None:
    if options.identification_weight and isinstance(dataset, LabelledSet) and dataset.imitated is not None:
        raise InputError("--identification-weight: a softmax over the identities has no class for forgeries")
    for wants_identities, flag in [
        (layout.takes_groups, f"--layout {layout.name}"),
        (options.identification_weight, "--identification-weight"),
        (options.within_folders, "--within-folders"),
        (options.turns, "--turns"),
        (options.mirror_identities, "--mirror-identities"),
        (options.distort_identities, "--distort-identities"),
    ]:
        if wants_identities:
            _require_identities(dataset, flag)
    if options.within_folders and not layout.takes_groups:
        raise InputError(f"--within-folders wants --layout {ALL_PAIRS.name}")


def _require_identities(dataset: Dataset, flag: str) -> None:
    if not isinstance(dataset, LabelledSet):
        raise InputError(f"{dataset.source}: found a list of pairs, but {flag} wants identities")


def _check_margins(objective: Objective) -> None:
    """Those that are distances."""
    options = objective.loss_options()
    margin, positive_margin = options.get("margin", 0), options.get("positive_margin", 0)
    if objective.normalize and max(margin, positive_margin) > 2:
        raise InputError(
            f"found a margin of {max(margin, positive_margin):g}, but embeddings of unit length are never "
            "more than 2 apart; give a smaller --margin, or --no-normalize"
        )
    if 0 < margin <= positive_margin:
        raise InputError(f"found a positive margin of {positive_margin:g}, wanted it below the margin, {margin:g}")
