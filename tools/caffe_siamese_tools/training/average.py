"""A running average of the weights that a net in training passes through."""

from __future__ import annotations

from typing import Any

import numpy as np

from caffe_siamese import gpu
from caffe_siamese_tools.nets import weights

AVERAGED_SHARE = 0.1  # the average reaches back over about this share of the steps so far


class RunningAverage:
    """It is kept in the diffs of the deploy net's parameters, which have no other use.

    So Caffe holds it on the device, and brings it to the host only when `arrays` asks.
    """

    def __init__(self, trained: Any, deploy: Any) -> None:
        """Start at the weights of the net `trained`."""
        weights.load_all(weights.weights_of(trained), deploy, "the train net")
        self._blobs = deploy.params
        self.assign(weights.weights_of(deploy))
        latest = trained.params
        by_address = {  # a shared parameter counts once
            kept.data.ctypes.data: (source, kept)
            for name in self._blobs
            if name in latest
            for source, kept in zip(latest[name], self._blobs[name])
        }
        self._pairs = list(by_address.values())
        self._blas = gpu.Blas() if any(gpu.is_on_gpu(kept) for _, kept in self._pairs) else None

    def arrays(self) -> weights.Weights:
        """Views on the host, valid until the next update."""
        return {name: [blob.diff for blob in blobs] for name, blobs in self._blobs.items()}

    def assign(self, values: weights.Weights) -> None:
        for name, means in self.arrays().items():
            for mean, value in zip(means, values[name]):
                mean[...] = value

    def update(self, steps: int) -> None:
        """Call after each step, with their number so far."""
        every = 1 if steps < 32 else max(4, steps // 100)  # later steps differ too little to be worth a look at each
        if steps % every:
            return
        pull = min(1, every / (AVERAGED_SHARE * steps))
        for source, kept in self._pairs:
            if self._blas:
                self._blas.blend(kept.count, source._gpu_data_ptr, pull, kept._gpu_diff_ptr)
            else:
                mean = kept.diff
                mean += np.float32(pull) * (source.data - mean)

    def put_in_deploy_net(self) -> None:
        for _, kept in self._pairs:
            if self._blas:
                gpu.copy(kept.count, kept._gpu_diff_ptr, kept._gpu_data_ptr)
            else:
                kept.data[...] = kept.diff
