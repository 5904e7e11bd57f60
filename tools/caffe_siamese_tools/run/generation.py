"""From options and data to a new run."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any

from caffe_siamese.data.dataset import NO_IDENTITY, LabelledSet
from caffe_siamese.data.feed_options import TURNS
from caffe_siamese.data.fingerprints import no_fingerprints
from caffe_siamese.data.holdout import MOST_HELD_IMAGES
from caffe_siamese.data.selection import SourceOptions
from caffe_siamese.errors import InputError, first_few
from caffe_siamese_tools.importing.imported import ImportedNet
from caffe_siamese_tools.importing.trainable import make_trainable
from caffe_siamese_tools.nets import weights
from caffe_siamese_tools.nets.backbones import BACKBONES
from caffe_siamese_tools.nets.chain import built_in
from caffe_siamese_tools.nets.layouts import layout_for_testing
from caffe_siamese_tools.nets.mean_image import subtract_mean_image
from caffe_siamese_tools.nets.parts import to_text
from caffe_siamese_tools.nets.siamese import testing_net, training_net
from caffe_siamese_tools.nets.solver import solver_for
from caffe_siamese_tools.nets.tower import Tower
from caffe_siamese_tools.run import defaults
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.run.conventions import best_convention
from caffe_siamese_tools.run.data import RunData
from caffe_siamese_tools.run.definition import Definition, NetText, stated_feed_options
from caffe_siamese_tools.run.folder import Accepted, Record, RunFolder
from caffe_siamese_tools.run.hints import InputHints
from caffe_siamese_tools.run.options import TrainOptions
from caffe_siamese_tools.run.seen import SeenImages, inherited
from caffe_siamese_tools.run.settings import Settings
from caffe_siamese_tools.run.splitting import check_validation, open_sources, split

TEST_PAIRS = 16


@dataclass
class NewRun:
    """A run that is not yet stored."""

    record: Record
    definition: Definition
    data: RunData
    initial_weights: bytes | None
    seen: SeenImages
    notes: list[str]  # what was chosen, for the user

    def store(self, folder: RunFolder, gpu: int | None) -> None:
        accepted = Accepted(self.definition, self.data.digests())
        folder.create(self.record, accepted, self.initial_weights, self.seen.content(), gpu)


def new_run(options: TrainOptions) -> NewRun:
    """Read the data, choose every setting that is still open, and build the nets. Nothing is written.

    new_run(TrainOptions(data="/data/faces")).definition.train.text  # the train net
    """
    notes: list[str] = []
    sources = open_sources(options)
    objective = defaults.choose_objective(options, sources.training)
    start = weights.read_weights(options.weights) if options.weights else {}
    earlier_run = RunFolder.holding(options.weights) if options.weights else None
    imported = _imported_net(options, notes)

    hints = InputHints.from_user(options)
    if earlier_run:
        hints = hints.with_card(ModelCard.read(earlier_run.card))
        notes.append(f"images are prepared as {earlier_run.card} says")
    if imported:
        hints = hints.with_net(imported.stated_input(), str(options.backbone), bool(start), options.data)
    size = hints.size or defaults.typical_size(sources.training)
    backbone = defaults.choose_backbone(options, sources.training, size)
    resizing = defaults.choose_resizing(hints, backbone, options.turns, sources.training, size)

    data, reading = split(sources, options, resizing, notes)
    pretrained_on = inherited(earlier_run, data, resizing) if earlier_run else no_fingerprints()
    check_validation(data, pretrained_on, options.far, notes)
    training = data.training.dataset
    preprocessing = defaults.standardizing(resizing, hints.crop or 0, data.training)
    if imported:
        tower = imported.tower(preprocessing.shape)
    else:
        tower = built_in(backbone, preprocessing.shape, options.embedding_size)
    if start and imported and hints.mean is None and hints.scale is None:
        preprocessing = best_convention(
            tower, start, str(options.weights), preprocessing, data.validation, options.normalize
        )
        mean = ",".join(f"{value:g}" for value in preprocessing.mean)
        notes.append(
            f"of the usual ways to prepare pixels, --mean {mean} --scale {preprocessing.scale:g} validates best"
        )
    else:
        usual_scale = 1.0 if start and imported else preprocessing.scale  # as in Caffe, whose nets seldom scale
        scale = usual_scale if hints.scale is None else hints.scale
        preprocessing = replace(preprocessing, mean=hints.mean or preprocessing.mean, scale=scale)
    mean_layer = subtract_mean_image(tower, hints.mean_file, preprocessing) if hints.mean_file else {}
    if imported:
        make_trainable(tower, preprocessing.shape, options.embedding_size, pretrained=start)

    batch_size = defaults.choose_batch_size(options, backbone, objective.layout, training)
    schedule = defaults.choose_schedule(options, backbone, batch_size, training)
    distort = defaults.choose_distortion(options, schedule, batch_size, training)
    settings = Settings(backbone, preprocessing, objective, batch_size, distort, schedule)

    net = tower.build(preprocessing.shape)
    notes.append(
        f"{tower.name} on {' x '.join(map(str, preprocessing.shape))} images gives {net.blobs[tower.feature].count} "
        f"values; layout {objective.layout.name}, {schedule.iterations:,} steps of {batch_size} images"
    )
    return NewRun(
        Record(options, {**asdict(options), **settings.by_option()}),
        _definition(tower, settings, options, data, reading),
        data,
        _initial_weights(start, mean_layer, net, str(options.weights), notes) if start else None,
        SeenImages(data.training.fingerprints, data.validation.fingerprints, pretrained=pretrained_on),
        notes,
    )


def _imported_net(options: TrainOptions, notes: list[str]) -> ImportedNet | None:
    if options.backbone and options.backbone not in BACKBONES:
        return ImportedNet(options.backbone, options.feature, notes)
    if options.feature:
        raise InputError("--feature names a blob of a prototxt, so it wants --backbone FILE")
    return None


def _definition(
    tower: Tower, settings: Settings, options: TrainOptions, data: RunData, reading: tuple[SourceOptions, SourceOptions]
) -> Definition:
    objective, training, validation = settings.objective, data.training.dataset, data.validation.dataset

    def feed(source: SourceOptions, takes_groups: bool, batch_size: int, **more: Any) -> dict[str, Any]:
        sampling = (
            {"images_per_identity": options.images_per_identity} if takes_groups else {"same_ratio": options.same_ratio}
        )
        values = {"source": source.source, **asdict(source), **asdict(settings.preprocessing), "batch_size": batch_size}
        return stated_feed_options({**values, **sampling, "seed": options.seed, **more})

    augmentation = {"mirror": options.mirror, "distort": settings.distort, "turns": options.turns}
    train_feed = feed(reading[0], objective.layout.takes_groups, settings.batch_size, **augmentation)
    identities, has_strangers = 0, False
    if isinstance(training, LabelledSet):
        identities = len(training.identities) * (TURNS if options.turns else 1)
        has_strangers = NO_IDENTITY in training.labels

    test_layout = layout_for_testing(objective.layout, isinstance(validation, LabelledSet))
    test_batch = settings.batch_size if test_layout is objective.layout else 2 * TEST_PAIRS
    if test_layout.takes_groups:
        test_batch = min(test_batch, defaults.largest_batch(validation, turns=False))
    test_batches = -(-min(len(validation), MOST_HELD_IMAGES) // test_batch)
    test_feed = feed(reading[1], test_layout.takes_groups, test_batch, test_batches=test_batches)
    return Definition(
        NetText(to_text(training_net(tower, objective, train_feed, identities, has_strangers)), "the train net"),
        NetText(to_text(testing_net(tower, replace(objective, layout=test_layout), test_feed)), "the test net"),
        NetText(to_text(tower.deploy(settings.preprocessing.shape)), "the deploy net"),
        to_text(solver_for(settings.schedule, test_batches)),
        ModelCard(settings.preprocessing, tower.feature, objective.normalize),
    )


def _initial_weights(
    start: weights.Weights, mean_layer: weights.Weights, net: Any, source: str, notes: list[str]
) -> bytes:
    """Just the tower's layers, since Caffe aborts on any other that shares a name with one of ours."""
    fitted = weights.fit(start, net, source)
    if not fitted:
        raise InputError(
            f"{source}: matches no layer: it has {first_few(list(start))}, the net has {first_few(list(net.params))}"
        )
    fresh = [name for name in net.params if name not in fitted and name not in mean_layer]
    notes.append(f"loaded from {source}: {first_few(list(fitted), 10) if fresh else 'every layer'}")
    notes.append(f"starting fresh: {first_few(fresh, 50) or 'no layer'}")
    fitted.update(mean_layer)
    weights.assign(fitted, net)
    return weights.serialize(net, only=fitted)
