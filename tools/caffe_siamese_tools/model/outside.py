"""A model that was trained elsewhere: any prototxt, a caffemodel, and its preprocessing as options."""

from __future__ import annotations

from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing.imported import ImportedNet
from caffe_siamese_tools.model.embedder import Embedder
from caffe_siamese_tools.nets.mean_image import subtract_mean_image
from caffe_siamese_tools.nets.weights import read_weights
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.run.hints import InputHints
from caffe_siamese_tools.system.messages import say


def load_outside(
    prototxt: str,
    caffemodel: str,
    hints: InputHints,
    feature: str | None,
    normalize: bool,
    gpu: int | None,
    data: str | None,
) -> Embedder:
    """What neither the user's `hints`, the net nor the `data` says is as in Caffe: BGR, no mean, scale 1."""
    notes: list[str] = []
    net = ImportedNet(prototxt, feature, notes)
    normalize = normalize or net.normalizes
    if run := RunFolder.holding(caffemodel):
        its_card = ModelCard.read(run.card)
        hints, normalize = hints.with_card(its_card), normalize or its_card.normalize
        notes.append(f"images are prepared as {run.card} says")
    hints = hints.with_net(net.stated_input(), prototxt, True, data)
    if not hints.size:
        raise InputError(f"{prototxt}: does not state its input's size; give --size")
    preprocessing = Preprocessing(
        hints.channels or 3,
        *hints.size,
        resize=hints.resize or "linear",
        decode=hints.decode or "viewer",
        bit_depth=hints.bit_depth,
        align=hints.align,
        keep_aspect=bool(hints.keep_aspect),
        crop=hints.crop or 0,
        mean=hints.mean or (0.0,),
        scale=1.0 if hints.scale is None else hints.scale,
        spread=hints.spread or (1.0,),
        rgb=bool(hints.rgb),
    )
    tower, weights = net.tower(preprocessing.shape), read_weights(caffemodel)
    if hints.mean_file:
        weights.update(subtract_mean_image(tower, hints.mean_file, preprocessing))
    mean = hints.mean_file or ", ".join(map(str, preprocessing.mean))
    compared = "at unit length" if normalize else "raw"
    say(*notes, f"mean {mean}, scale {preprocessing.scale}, embeddings compared {compared}")
    card = ModelCard(preprocessing, tower.feature, normalize)
    return Embedder(tower.deploy(preprocessing.shape), weights, caffemodel, card, gpu)
