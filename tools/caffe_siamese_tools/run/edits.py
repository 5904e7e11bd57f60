"""The user's edits to a run. The train net is the one source: the other nets and the model card follow it.

An edit that cannot be honoured is refused, so that what is shipped is always what was trained.
"""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese.errors import InputError
from caffe_siamese.options import from_mapping, part_of
from caffe_siamese_tools.nets.anatomy import (
    deployed_layers,
    find_embedding,
    first_difference,
    for_inference,
    loss_layer,
)
from caffe_siamese_tools.nets.layouts import LAYOUTS
from caffe_siamese_tools.nets.parts import Layer, to_text
from caffe_siamese_tools.nets.prototxt import parse
from caffe_siamese_tools.nets.siamese import testing_net
from caffe_siamese_tools.nets.solver import check_solver
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.run.definition import Definition, NetText
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.run.objectives import objective_of
from caffe_siamese_tools.run.options import TrainOptions
from caffe_siamese_tools.system.pycaffe import pb


def derive_model(train: NetText) -> tuple[NetText, ModelCard]:
    """The deploy net and the card of the model that a train net trains."""
    tower, normalize = find_embedding(train.parsed, train.name)
    options = train.feed_options()
    if options.mean_file:
        raise InputError(f"{train.name}: a model cannot carry PairData's mean_file; use mean, or 'caffe train'")
    preprocessing = part_of(Preprocessing, options if options.height else options.sized_for(options.open(True)))
    deploy = NetText(to_text(tower.deploy(preprocessing.shape)), train.name)
    return deploy, ModelCard(preprocessing, tower.feature, normalize)


def follow_train_net(folder: RunFolder) -> Definition:
    """The run's definition, with the edits to its train net carried into the other files. Nothing is written."""
    now = folder.read_definition()
    check_solver(parse(folder.placed_solver(now.solver, None), pb.SolverParameter(), folder.solver))
    deploy, card = derive_model(now.train)
    layers = _deployed(deploy, card)
    has_weights = folder.weights.exists() or bool(folder.snapshot_steps())
    before = _before_edits(folder, now, has_weights)
    if has_weights:
        layer = first_difference(layers, _deployed(before.deploy, before.card))
        if edit := (layer and f"layer {layer!r}") or card.first_difference(before.card):
            raise InputError(
                f"{folder.train_net}: {edit} is not as it was when the weights were trained; "
                "undo the edit, or choose another --out"
            )

    def refusal(path: object, edit: str) -> InputError:
        return InputError(
            f"{path}: {edit} was edited, and is not as in {folder.train_net.name}; "
            "undo that and edit only the train net, which the other files follow"
        )

    if (setting := now.card.first_difference(card)) and now.card.first_difference(before.card):
        raise refusal(folder.card, setting)
    layer = first_difference(_deployed(now.deploy, card), layers)
    if layer or now.card.preprocessing.shape != card.preprocessing.shape:
        if now.deploy.parsed == before.deploy.parsed:
            now = replace(now, deploy=NetText(deploy.text, now.deploy.name))
        elif layer:
            raise refusal(folder.deploy_net, f"layer {layer!r}")

    test_tower, test_normalizes = find_embedding(now.test.parsed, now.test.name)
    layer = first_difference(for_inference(test_tower.layers), layers)
    if layer and now.test.parsed != before.test.parsed:
        raise refusal(folder.test_net, f"layer {layer!r}")
    if test_normalizes != card.normalize and now.test.parsed != before.test.parsed:
        raise refusal(folder.test_net, "the normalisation")
    if layer or test_normalizes != card.normalize:
        now = replace(now, test=_test_net(now, folder.read_record().chosen))
    _check_centres_are_unshared(now)
    trained, tested, tested_before = map(_preprocessing_of, (now.train, now.test, before.test))
    for name, value in tested.items():
        if value not in (trained[name], tested_before[name]):
            raise refusal(folder.test_net, name)
    if tested != trained:
        now = replace(now, test=now.test.with_feed_options(trained))
    return replace(now, card=replace(card, threshold=now.card.threshold))


def _check_centres_are_unshared(now: Definition) -> None:
    """Caffe gives a test net's layer the parameters of its namesake in the train net, and aborts if it has none."""
    (trained, loss), (tested, test_loss) = (loss_layer(net.parsed, net.name) for net in (now.train, now.test))
    if trained.name == tested.name and loss.has_centres != test_loss.has_centres:
        raise InputError(
            f"{now.train.name}: layer {trained.name!r} has the name of the test net's loss, but only one of them has "
            f"class centres; rename it, or generate a run with --loss {loss.name}"
        )


def _before_edits(folder: RunFolder, now: Definition, has_weights: bool) -> Definition:
    """A run of format 1 has no copy of its files. There the test net shows the tower as it was generated."""
    if accepted := folder.read_accepted():
        return accepted.definition
    generated = for_inference(find_embedding(now.test.parsed, now.test.name).tower.layers)
    if has_weights or generated == _deployed(now.deploy, now.card):
        return now
    unknown = NetText("", "")  # one of the two was edited, so neither may be replaced
    return replace(now, deploy=unknown)


def _deployed(deploy: NetText, card: ModelCard) -> list[Layer]:
    return deployed_layers(deploy.parsed, card.feature)


def _preprocessing_of(net: NetText) -> dict[str, Any]:
    options = asdict(net.feed_options())
    return {name: options[name] for name in Preprocessing.__dataclass_fields__}


def _test_net(now: Definition, chosen: dict[str, Any]) -> NetText:
    """The test net built anew around the train net's tower."""
    tower, normalize = find_embedding(now.train.parsed, now.train.name)
    options = replace(from_mapping(TrainOptions, chosen), normalize=normalize)
    trained = objective_of(options, LAYOUTS[chosen["layout"]])
    objective = trained.for_testing(has_identities=now.test.feed_options().batches == "groups")
    return NetText(to_text(testing_net(tower, objective, now.test.given_feed_options())), now.test.name)


def edit_since_finishing(folder: RunFolder) -> str | None:
    """What in a finished run's definition is no longer as it was trained."""
    now = folder.read_definition()
    solver = parse(folder.placed_solver(now.solver, None), pb.SolverParameter(), folder.solver)
    metrics = folder.read_metrics()
    steps = metrics.get("planned_steps", metrics["history"]["validation"][-1]["step"])  # before format 3, the last
    if solver.max_iter != steps:
        return f"max_iter in {folder.solver.name} is {solver.max_iter:,}, where it was trained for {steps:,} steps"
    accepted = folder.read_accepted()
    if accepted is None:
        return None
    before = accepted.definition
    if solver != parse(folder.placed_solver(before.solver, None), pb.SolverParameter(), folder.solver):
        return f"{folder.solver.name} was edited"
    for path, net, old in (folder.train_net, now.train, before.train), (folder.test_net, now.test, before.test):
        if net.parsed != old.parsed:
            return f"{path.name} was edited"
    return None
