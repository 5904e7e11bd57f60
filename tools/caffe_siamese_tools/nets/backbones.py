"""The table of built-in backbones. It loads no Caffe, so that `--help` can read it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Callable

if TYPE_CHECKING:
    from caffe_siamese_tools.nets.chain import Chain


@dataclass(frozen=True)
class Defaults:
    """How a backbone is best trained. As they stand, these suit a net from a file."""

    # Images are shrunk, in proportion, until their longer side fits. A net from a file was made for them as they are.
    grey_side: int = 4096
    color_side: int = 4096
    least_side: int = 4
    size: tuple[int, int] | None = None  # instead of the data's
    batch_size: int = 32
    most_images: int = 1_000_000  # that a run goes through
    rate_factor: float = 1.0  # on the solver's usual learning rate
    images_per_worker: int = 16  # with fewer, the solver's update, which every worker repeats, eats the gain
    gains_from_threads: bool = True


@dataclass(frozen=True)
class Backbone:
    trunk: Callable[[Chain, int], None]  # adds the layers before the embedding, given the image's shorter side
    embedding_size: int
    defaults: Defaults


def _lenet(chain: Chain, side: int) -> None:
    """The trunk of Caffe's siamese example."""
    for number, outputs in enumerate((20, 50), 1):
        chain.convolve(f"conv{number}", outputs, 5, "xavier")
        chain.pool(f"pool{number}")
    chain.connect_fully("ip1", 500)
    chain.in_place("ReLU", "relu")


def _deepid2(chain: Chain, side: int) -> None:
    """Sun, Chen, Wang and Tang 2014: the feature reads both the third pooling and the fourth convolution."""
    for number, (outputs, kernel) in enumerate([(20, 4), (40, 3), (60, 3), (80, 2)], 1):
        chain.convolve(f"conv{number}", outputs, kernel)
        chain.in_place("ReLU", "relu")
        if number < 4:
            chain.pool(f"pool{number}")
    chain.join("scales", ["pool3", "conv4"])


def _convnet(chain: Chain, side: int) -> None:
    """Stages that each halve the map, down to about 4 x 4, then one more convolution.

    Caffe's BatchNorm and ReLU are slow on a large map, so a stage pools first. A large image is also strided.
    """
    stage = 1
    while side > 5:
        step = 2 if stage == 1 and side >= 40 else 1
        outputs = min(16 << stage, 256)
        chain.convolve(f"conv{stage}", outputs, 2 * step + 1, pad=[step], stride=[step], bias_term=False)
        chain.pool(f"pool{stage}")
        chain.standardize()
        stage, side = stage + 1, -(-side // (2 * step))
    chain.convolve(f"conv{stage}", 128, 3, pad=[1], bias_term=False)
    chain.standardize()


BACKBONES = {
    "lenet": Backbone(
        _lenet,
        embedding_size=64,
        defaults=Defaults(
            grey_side=32,
            color_side=32,
            least_side=16,
            most_images=80_000,
            images_per_worker=64,
            gains_from_threads=False,
        ),
    ),
    "deepid2": Backbone(_deepid2, embedding_size=160, defaults=Defaults(size=(55, 47), least_side=24, batch_size=64)),
    "convnet": Backbone(
        _convnet, embedding_size=128, defaults=Defaults(grey_side=32, color_side=64, batch_size=64, rate_factor=2)
    ),
}


def defaults_of(backbone: str) -> Defaults:
    """`backbone` is a name in the table, or a file."""
    return BACKBONES[backbone].defaults if backbone in BACKBONES else Defaults()


def default_backbone(has_few_identities: bool, size: tuple[float, ...]) -> str:
    """LeNet learns a few classes of thumbnails soonest. Anything else wants a deeper net."""
    lenet = BACKBONES["lenet"].defaults
    suits_lenet = has_few_identities and lenet.least_side <= min(size) <= max(size) <= lenet.grey_side
    return "lenet" if suits_lenet else "convnet"
