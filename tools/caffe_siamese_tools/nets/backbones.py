"""The table of built-in backbones. It loads no Caffe, so that `--help` can read it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Callable

from caffe_siamese.hub import PublishedFile
from caffe_siamese_tools.nets import imagenet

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
    photo_side: int | None = None  # instead of all these: photos are shrunk or enlarged to the area of this square
    batch_size: int = 32
    long_run_batch_size: int | None = None  # where that still leaves a thousand steps
    passes: int = 60  # over the data, within these bounds
    fewest_images: int = 20_000
    most_images: int = 1_000_000  # that a run goes through
    rate_factor: float = 1.0  # on the solver's usual learning rate
    images_per_worker: int = 16  # with fewer, the solver's update, which every worker repeats, eats the gain
    gains_from_threads: bool = True


@dataclass(frozen=True)
class Backbone:
    trunk: Callable[[Chain, int], None]  # adds the layers before the embedding, given the image's shorter side
    embedding_size: int | None  # None for the trunk's own features
    defaults: Defaults
    published: PublishedFile | None = None  # the weights that it starts from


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
    stages = _add_stages(chain, side, has_blocks=False)
    chain.convolve(f"conv{stages + 1}", 128, 3, pad=[1], bias_term=False)
    chain.standardize()


def _convnet_large(chain: Chain, side: int) -> None:
    """Its last map is the embedding. An InnerProduct would keep only the few directions that training needs."""
    _add_stages(chain, side, has_blocks=True)


def _add_stages(chain: Chain, side: int, has_blocks: bool) -> int:
    """Stages that each halve the map until it is about 4 x 4. Returns their number.

    Caffe's BatchNorm and ReLU are slow on a large map, so a stage pools first. A large image is also strided.
    With `has_blocks`, each stage but the first, whose map would make it dear, ends in a residual block.
    """
    stage = 0
    while side > 5:
        stage += 1
        step = 2 if stage == 1 and side >= 40 else 1
        outputs = min(16 << stage, 256)
        chain.convolve(f"conv{stage}", outputs, 2 * step + 1, pad=[step], stride=[step], bias_term=False)
        chain.pool(f"pool{stage}")
        chain.standardize()
        if has_blocks and stage > 1:
            imagenet.residual_block(chain, f"block{stage}", outputs, [(outputs, 3, 1)] * 2, stride=1)
        side = -(-side // (2 * step))
    return stage


def _of_timm(name: str, revision: str, sha256: str) -> PublishedFile:
    return PublishedFile(f"timm/{name}", "model.safetensors", sha256, revision)


_RESNET18 = _of_timm(
    "resnet18.a1_in1k",
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
)
_RESNET50 = _of_timm(
    "resnet50.a1_in1k",
    "767268603ca0cb0bfe326fa87277f19c419566ef",
    "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
)
_MOBILENETV2 = _of_timm(
    "mobilenetv2_100.ra_in1k",
    "5afa12513b048c79b9147a5d210e9bdc50035481",
    "55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e",
)
_PRETRAINED = Defaults(
    least_side=32,
    photo_side=112,
    long_run_batch_size=64,
    passes=20,
    fewest_images=10_000,
    most_images=120_000,
    images_per_worker=8,
)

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
    "convnet-large": Backbone(
        _convnet_large,
        embedding_size=None,
        defaults=Defaults(grey_side=64, color_side=64, least_side=12, batch_size=128, rate_factor=5),
    ),
    "resnet14": Backbone(imagenet.resnet14, 128, _PRETRAINED, _RESNET18),
    "resnet18": Backbone(imagenet.resnet18, None, _PRETRAINED, _RESNET18),
    "resnet50": Backbone(imagenet.resnet50, None, _PRETRAINED, _RESNET50),
    "mobilenetv2": Backbone(imagenet.mobilenetv2, None, _PRETRAINED, _MOBILENETV2),
}
OFFLINE_BACKBONE = "convnet"


def is_onnx(backbone: str) -> bool:
    return backbone.lower().endswith(".onnx")


def brings_weights(backbone: str) -> bool:
    return is_onnx(backbone) or (backbone in BACKBONES and BACKBONES[backbone].published is not None)


def defaults_of(backbone: str) -> Defaults:
    """`backbone` is a name in the table, or a file."""
    return BACKBONES[backbone].defaults if backbone in BACKBONES else Defaults()


def default_pretrained(is_laid_out_alike: bool) -> str:
    """Where each part has its place, a net that keeps the places learns more, and sooner."""
    return "resnet14" if is_laid_out_alike else "resnet18"


def default_backbone(has_few_identities: bool, size: tuple[float, ...]) -> str:
    """LeNet learns a few classes of thumbnails soonest. Anything else wants a deeper net."""
    lenet = BACKBONES["lenet"].defaults
    suits_lenet = has_few_identities and lenet.least_side <= min(size) <= max(size) <= lenet.grey_side
    return "lenet" if suits_lenet else "convnet"
