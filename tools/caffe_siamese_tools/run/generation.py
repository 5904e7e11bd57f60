"""From options and data to a new run."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from caffe_siamese.data.dataset import NO_IDENTITY, LabelledSet
from caffe_siamese.data.faces import detector_model, use_detector
from caffe_siamese.data.fingerprints import no_fingerprints
from caffe_siamese.data.folder_sampling import folders_of
from caffe_siamese.data.holdout import MOST_HELD_IMAGES
from caffe_siamese.data.new_identities import NewIdentities
from caffe_siamese.data.options import FACE
from caffe_siamese.data.selection import SourceOptions
from caffe_siamese.errors import InputError
from caffe_siamese.options import part_of
from caffe_siamese_tools.nets.parts import to_text
from caffe_siamese_tools.nets.siamese import Classes, testing_net, training_net
from caffe_siamese_tools.nets.solver import solver_for
from caffe_siamese_tools.nets.tower import Tower
from caffe_siamese_tools.run import defaults
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.run.content import look_at
from caffe_siamese_tools.run.data import RunData
from caffe_siamese_tools.run.definition import Definition, NetText, stated_feed_options
from caffe_siamese_tools.run.folder import Accepted, Record, RunFolder
from caffe_siamese_tools.run.objectives import choose_objective
from caffe_siamese_tools.run.options import TrainOptions
from caffe_siamese_tools.run.seen import SeenImages, inherited
from caffe_siamese_tools.run.settings import Settings
from caffe_siamese_tools.run.splitting import check_validation, open_sources, split
from caffe_siamese_tools.run.start import GivenNet, Start
from caffe_siamese_tools.system.messages import printable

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
        others = {folder.seen_images: self.seen.content()}
        if self.initial_weights is not None:
            others[folder.initial_weights] = self.initial_weights
        if self.definition.card.preprocessing.align == FACE:
            others[folder.face_detector] = detector_model()
        if left_out := self.data.names_without_subject():
            others[folder.left_out] = "".join(f"{printable(name)}\n" for name in left_out).encode()
            self.notes.append(f"{folder.left_out} lists the images that were left out")
        folder.create(self.record, accepted, others, gpu)


def new_run(options: TrainOptions) -> NewRun:
    """Read the data, choose every setting that is still open, and build the nets. Nothing is written.

    new_run(TrainOptions(data="/data/faces")).definition.train.text  # the train net
    """
    notes: list[str] = []
    if options.face_detector:
        use_detector(options.face_detector)
    sources = open_sources(options)
    objective = choose_objective(options, sources.training)
    given = GivenNet(options, objective.loss, notes)
    hints = given.hints
    if options.face_detector and hints.align != FACE:
        raise InputError("--face-detector is for --align face; give both")

    content = look_at(sources.training, hints.align, hints.bit_depth)
    if content.is_portrait:
        notes.append("these look like portraits that are not cropped to the face; --align face would do far better")
    backbone = defaults.choose_backbone(options, sources.training, content, given)
    resizing = defaults.choose_resizing(hints, backbone, options.turns, sources.training, content)
    data, reading = split(sources, options, resizing, notes)
    pretrained_on = inherited(given.earlier_run, data, resizing) if given.earlier_run else no_fingerprints()
    check_validation(data, pretrained_on, options.far, notes)
    start = given.start(backbone, defaults.standardizing(resizing, hints, data.training), data.validation)

    training = data.training.dataset
    if options.within_folders and isinstance(training, LabelledSet):
        folders_of(training)  # refuses data that has none
    batch_size = defaults.choose_batch_size(options, backbone, objective.layout, training)
    schedule = defaults.choose_schedule(options, backbone, start, batch_size, training)
    augmentation = defaults.choose_augmentation(options, content, schedule.iterations * batch_size, data.training)
    settings = Settings(backbone, start.preprocessing, objective, batch_size, augmentation, schedule)
    notes.append(_summary(start, settings))

    trained = data.training.fingerprints if schedule.iterations else no_fingerprints()
    return NewRun(
        Record(options, {**asdict(options), **settings.by_option(), "holdout": reading[0].holdout or options.holdout}),
        _definition(start.tower, settings, options, data, reading),
        data,
        start.weights,
        SeenImages(trained, data.validation.fingerprints, pretrained=pretrained_on),
        notes,
    )


def _summary(start: Start, settings: Settings) -> str:
    shape, steps = " x ".join(map(str, start.preprocessing.shape)), settings.schedule.iterations
    text = f"{start.tower.name} on {shape} images gives {start.embedding_size} values"
    if not steps:
        return text
    text += f"; {settings.objective.loss.name} loss, layout {settings.objective.layout.name}"
    text += f", {steps:,} steps of {settings.batch_size} images"
    return text + (", half of them mirrored" if settings.augmentation.mirror else "")


def _definition(
    tower: Tower, settings: Settings, options: TrainOptions, data: RunData, reading: tuple[SourceOptions, SourceOptions]
) -> Definition:
    objective, training, validation = settings.objective, data.training.dataset, data.validation.dataset

    def feed(source: SourceOptions, takes_groups: bool, batch_size: int, **more: Any) -> dict[str, Any]:
        sampling = (
            {"images_per_identity": options.images_per_identity} if takes_groups else {"same_ratio": options.same_ratio}
        )
        values = {"source": source.source, **asdict(source), **asdict(settings.preprocessing), "batch_size": batch_size}
        return stated_feed_options(
            {**values, **sampling, "seed": options.seed, "face_detector": options.face_detector, **more}
        )

    augmentation = {**asdict(settings.augmentation), **asdict(part_of(NewIdentities, options))}
    groups = objective.layout.takes_groups
    train_feed = feed(reading[0], groups, settings.batch_size, within_folders=options.within_folders, **augmentation)
    classes = Classes()
    if isinstance(training, LabelledSet):
        classes = Classes(len(training.identities) * len(options.poses), NO_IDENTITY in training.labels)

    test_objective = objective.for_testing(isinstance(validation, LabelledSet))
    test_layout = test_objective.layout
    test_batch = settings.batch_size if test_layout is objective.layout else 2 * TEST_PAIRS
    if test_layout.takes_groups:
        test_batch = min(test_batch, defaults.largest_batch(validation))
    test_batches = -(-min(len(validation), MOST_HELD_IMAGES) // test_batch)
    test_feed = feed(reading[1], test_layout.takes_groups, test_batch, test_batches=test_batches)
    return Definition(
        NetText(to_text(training_net(tower, objective, train_feed, classes)), "the train net"),
        NetText(to_text(testing_net(tower, test_objective, test_feed)), "the test net"),
        NetText(to_text(tower.deploy(settings.preprocessing.shape)), "the deploy net"),
        to_text(solver_for(settings.schedule, test_batches)),
        ModelCard(settings.preprocessing, tower.feature, objective.normalize),
    )
