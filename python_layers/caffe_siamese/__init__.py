"""Python layers for verification ("same or different?") nets on a stock Caffe.

Caffe finds a layer as an attribute of this module. Each is imported on first use, so that
`caffe_siamese.maths` and `caffe_siamese.data` work without Caffe.
"""

from __future__ import annotations

from importlib import import_module

_LAYER_MODULES = {
    "AllPairsContrastiveLoss": "all_pairs_contrastive_loss",
    "ArcFaceLoss": "arcface_loss",
    "ContrastiveLoss": "contrastive_loss",
    "Identity2Verify": "identity2verify",
    "L2Normalize": "l2_normalize",
    "PairData": "pair_data",
    "SupConLoss": "supcon_loss",
    "TripletLoss": "triplet_loss",
}
__all__ = list(_LAYER_MODULES)


def __getattr__(name: str) -> type:
    if name not in _LAYER_MODULES:
        raise AttributeError(f"caffe_siamese has no layer {name!r}; its layers are {', '.join(__all__)}")
    return getattr(import_module(f"{__name__}.layers.{_LAYER_MODULES[name]}"), name)
