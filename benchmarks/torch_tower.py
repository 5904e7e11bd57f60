"""A tower as a PyTorch module, layer for layer, and its training step."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import nn

from caffe_siamese_tools.nets.parts import Layer
from caffe_siamese_tools.nets.tower import INPUT, Tower


def _module_for(layer: Layer, x: Any) -> Any:
    """`x` is an example of its input."""
    if layer.type == "Convolution":
        its = layer.convolution_param
        stride, pad = (its.stride or [1])[0], (its.pad or [0])[0]
        return nn.Conv2d(
            x.shape[1], its.num_output, its.kernel_size[0], stride, pad, groups=its.group, bias=its.bias_term
        )
    if layer.type == "Pooling":
        its = layer.pooling_param
        if its.global_pooling:
            return nn.AdaptiveAvgPool2d(1)
        return nn.MaxPool2d(its.kernel_size, its.stride, ceil_mode=True)
    if layer.type == "InnerProduct":
        return nn.Sequential(nn.Flatten(), nn.Linear(x[0].numel(), layer.inner_product_param.num_output))
    return {
        "BatchNorm": nn.BatchNorm2d(x.shape[1]),  # with the Scale that follows it in Caffe
        "Scale": nn.Identity(),
        "PReLU": nn.PReLU(x.shape[1]),
        "ReLU": nn.ReLU(inplace=True),
    }[layer.type]


class TorchTower(nn.Module):
    def __init__(self, tower: Tower, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self._tower, self.parts = tower, nn.ModuleDict()
        self(torch.zeros(2, *shape))  # makes the parts

    def forward(self, images: Any) -> Any:
        blobs = {INPUT: images}
        for layer in self._tower.layers:
            x = blobs[layer.bottom[0]]
            if layer.type == "Eltwise":
                blobs[layer.top[0]] = x + blobs[layer.bottom[1]]
                continue
            if layer.name not in self.parts:
                self.parts[layer.name] = _module_for(layer, x)
            blobs[layer.top[0]] = self.parts[layer.name](x)
        return blobs[self._tower.feature]


def trainer(tower: Tower, shape: tuple[int, int, int], device: str) -> Callable[[Any, Any], None]:
    """A step on images and their labels: float32 with channels last, an all-pairs contrastive loss, fused Adam."""
    net = TorchTower(tower, shape).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(net.parameters(), fused=True)

    def step(images: Any, labels: Any) -> None:
        optimizer.zero_grad()
        rows = nn.functional.normalize(net(images))
        distances = torch.cdist(rows, rows)
        torch.where(labels[:, None] == labels, distances - 0.4, 1.2 - distances).relu().square().mean().backward()
        optimizer.step()

    return step
