"""From settings and data to the files that define a run."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from caffe_siamese.data.dataset import Dataset
from caffe_siamese.data.feed import TURNS, FeedOptions
from caffe_siamese.data.holdout import MOST_HELD_IMAGES, hold_out
from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese.data.sources import open_dataset
from caffe_siamese.errors import InputError, first_few
from caffe_siamese.options import parse_param_str
from caffe_siamese_tools.importing.imported import ImportedNet
from caffe_siamese_tools.importing.trainable import make_trainable
from caffe_siamese_tools.nets import weights
from caffe_siamese_tools.nets.backbones import built_in
from caffe_siamese_tools.nets.layouts import siamese_net
from caffe_siamese_tools.nets.parts import is_ours, to_text
from caffe_siamese_tools.nets.prototxt import parse
from caffe_siamese_tools.nets.solver import solver_for
from caffe_siamese_tools.run import defaults
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.run.settings import BUILT_IN, Settings, filled, with_stated
from caffe_siamese_tools.system.pycaffe import pb

TEST_PAIRS = 16


@dataclass
class Recipe:
    """A run before it is trained: what `generate` writes, and all that `train` goes by."""

    given: Settings
    chosen: Settings  # with nothing left to the data
    train: str
    test: str
    deploy: str
    solver: str
    card: ModelCard
    initial_weights: bytes | None = None


def feed_options(net: str, name: str) -> FeedOptions:
    """The options of the PairData layer in the text of a recipe's net."""
    for layer in parse(net, pb.NetParameter(), name).layer:
        if is_ours(layer, "PairData"):
            return parse_param_str(FeedOptions, layer.python_param.param_str)
    raise InputError(f"{name} has no PairData layer; train such a net with 'caffe train'")


@dataclass
class Plan:
    """A new recipe, with what its maker found out."""

    recipe: Recipe
    datasets: tuple[Dataset, Dataset]  # training and validation
    notes: list[str]


def plan(given: Settings) -> Plan:
    notes: list[str] = []
    training, validation = _datasets(given, notes)
    settings = defaults.choose_layout(given, training)
    imported = None
    if settings.backbone and settings.backbone not in BUILT_IN:
        imported = ImportedNet(settings.backbone, settings.feature, notes)
        settings = with_stated(settings, imported.stated_input())
        if settings.weights and settings.scale is None:
            settings = filled(settings, scale=1.0)
            notes.append("pixels are centred but not scaled, as most Caffe models want; else give --mean and --scale")
    elif settings.feature:
        raise InputError("--feature names a blob of a prototxt, so it wants --backbone FILE")
    settings = defaults.choose_input(settings, training)
    settings, preprocessing = defaults.choose_preprocessing(settings, training)
    settings = defaults.choose_schedule(settings, training)
    if settings.turns and preprocessing.height != preprocessing.width:
        raise InputError(f"--turns wants square images, found {preprocessing.height} x {preprocessing.width}")

    start = weights.read_weights(settings.weights) if settings.weights else {}
    if imported:
        tower = imported.tower(preprocessing.shape)
        make_trainable(tower, preprocessing.shape, settings.embedding_size, pretrained=start)
    else:
        tower = built_in(str(settings.backbone), preprocessing.shape, settings.embedding_size)
    built = tower.build(preprocessing.shape)
    blob_counts = {name: len(blobs) for name, blobs in built.params.items()}
    notes.append(
        f"{tower.name} on {' x '.join(map(str, preprocessing.shape))} images gives {built.blobs[tower.feature].count} "
        f"values; layout {settings.layout}, {settings.iterations:,} steps of {settings.batch_size} images"
    )

    # Listed pairs have no identities to form all pairs from.
    listed = validation.pairs is not None and settings.layout == "all-pairs"
    testing = dataclasses.replace(settings, layout="slice", batch_size=2 * TEST_PAIRS) if listed else settings
    feed, test_feed = _feed(settings, preprocessing, training, True), _feed(testing, preprocessing, validation, False)
    identities = len(training.identities) * (TURNS if settings.turns else 1) * bool(settings.identification_weight)
    recipe = Recipe(
        given,
        settings,
        to_text(siamese_net(tower, settings, feed, blob_counts, training=True, identities=identities)),
        to_text(siamese_net(tower, testing, test_feed, blob_counts, training=False)),
        to_text(tower.deploy(preprocessing.shape)),
        to_text(solver_for(settings, test_feed["test_batches"])),
        ModelCard(preprocessing, tower.feature, settings.normalize),
    )
    if start:
        recipe.initial_weights = _initial_weights(start, built, str(settings.weights), notes)
    return Plan(recipe, (training, validation), notes)


def _datasets(settings: Settings, notes: list[str]) -> tuple[Dataset, Dataset]:
    training = open_dataset(settings.data, settings.root)
    training.require_both_kinds()
    if settings.test:
        validation, kind = open_dataset(settings.test, settings.root, held_out=True), settings.test
        validation.require_both_kinds()
        if validation.source == training.source:
            raise InputError("--test names the training data; leave it out to have some of that held out")
    else:
        training, validation, kind = hold_out(training, settings.holdout)
    notes.append(f"training on {training.describe()}")
    notes.append(f"{'validating on' if settings.test else 'held out'} {validation.describe()}: {kind}")
    different = validation.count_pairs()[1]
    if settings.far and settings.far * different < 1:
        raise InputError(f"--far {settings.far:g} is too small to measure on {different:,} different validation pairs")
    return training, validation


def _feed(settings: Settings, preprocessing: Preprocessing, dataset: Dataset, training: bool) -> dict[str, Any]:
    """PairData's options in the TRAIN or the TEST net, but for those at their defaults."""
    assert settings.batch_size
    grouped = settings.layout == "all-pairs"
    batch = min(settings.batch_size, len(dataset)) if grouped and not training else settings.batch_size
    names = ["images_per_identity" if grouped else "same_ratio", "seed", "cache_mb"]
    feed = {
        "source": dataset.source,
        "root": settings.root,
        "holdout": 0.0 if settings.test else settings.holdout,
        **dataclasses.asdict(preprocessing),
        "batch_size": batch,
        **{name: getattr(settings, name) for name in names + ["mirror", "distort", "turns"] * training},
        "test_batches": None if training else -(-min(len(dataset), MOST_HELD_IMAGES) // batch),
    }
    usual = {field.name: field.default for field in dataclasses.fields(FeedOptions) if field.name != "batch_size"}
    return {name: value for name, value in feed.items() if value != usual.get(name)}


def _initial_weights(start: weights.Weights, built: Any, source: str, notes: list[str]) -> bytes:
    """Just the tower's layers, since Caffe aborts on any other that shares a name with one of ours."""
    fitted = weights.fit(start, built, source)
    if not fitted:
        raise InputError(
            f"{source}: matches no layer: it has {first_few(list(start))}, the net has {first_few(list(built.params))}"
        )
    fresh = [name for name in built.params if name not in fitted]
    notes.append(f"loaded from {source}: {first_few(list(fitted), 10) if fresh else 'every layer'}")
    notes.append(f"starting fresh: {first_few(fresh, 50) or 'no layer'}")
    weights.assign(fitted, built)
    return weights.serialize(built, only=fitted)
