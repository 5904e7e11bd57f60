"""A model that was trained elsewhere: any deploy prototxt, a caffemodel, and its preprocessing as options."""

from __future__ import annotations

from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing.imported import ImportedNet
from caffe_siamese_tools.model.embedder import Model
from caffe_siamese_tools.nets.parts import to_text
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.run.settings import ImageSettings, with_stated


def load_outside(
    prototxt: str,
    caffemodel: str,
    images: ImageSettings,
    feature: str | None,
    normalize: bool,
    gpu: int | None,
    notes: list[str],
) -> Model:
    """What neither the options nor the net say is as in Caffe: BGR, no mean, scale 1."""
    net = ImportedNet(prototxt, feature, notes)
    images = with_stated(images, net.stated_input())
    if not images.size:
        raise InputError(f"{prototxt}: does not state its input's size; give --size")
    preprocessing = Preprocessing(
        images.channels or 3,
        *images.size,
        images.resize or "linear",
        images.crop or 0,
        images.mean or (0.0,),
        1.0 if images.scale is None else images.scale,
    )
    tower = net.tower(preprocessing.shape)
    card = ModelCard(preprocessing, tower.feature, normalize or net.normalizes)
    mean, compared = ", ".join(map(str, preprocessing.mean)), "at unit length" if card.normalize else "raw"
    notes.append(f"mean {mean}, scale {preprocessing.scale}, embeddings compared {compared}")
    return Model(to_text(tower.deploy(preprocessing.shape)), caffemodel, card, gpu)
