"""The script that docs/gpu.md gives for several GPUs. Without `--gpu`, its ranks compute on the CPU."""

import re
import sys

import numpy as np
import pytest

import support
from caffe_siamese_tools.nets.weights import read_weights
from support_data import pair_data
from support_layers import all_pairs_loss, layer


def test_two_ranks_learn_what_the_caffe_binary_does_alone(faces, tmp_path):
    pytest.importorskip("mpi4py")
    script = (support.ROOT / "docs/gpu.md").read_text(encoding="utf-8").split("```python")[1].split("```")[0]
    if support.GPU is None:
        script = re.sub(r"caffe\.set_(device|mode_gpu)\(.*", "", script)
    (tmp_path / "train.py").write_text(script)
    net = pair_data(faces, extra="param { lr_mult: 0 }", batches="groups", batch_size=16, mean=128, scale=0.002)
    net += layer("InnerProduct", "data", "x", 'inner_product_param { num_output: 4 weight_filler { type: "xavier" } }')
    (tmp_path / "net").write_text(net + all_pairs_loss(bottoms="x label"))

    def weights(steps, *command):
        (tmp_path / "solver.prototxt").write_text(
            f'net: "net" base_lr: 0.1 lr_policy: "fixed" momentum: 0.9 max_iter: {steps} snapshot: 5 '
            'snapshot_prefix: "s" random_seed: 1 solver_mode: CPU'
        )
        support.run(*command, cwd=tmp_path)
        model = tmp_path / f"s_iter_{steps}.caffemodel"
        found = read_weights(model)["x"][0]
        model.unlink()
        return found

    start, alone = (weights(steps, "caffe", "train", "--solver", "solver.prototxt") for steps in (1, 12))
    together = weights(12, *support.MPIEXEC, "-n", 2, sys.executable, "train.py")
    np.testing.assert_allclose(together, alone, rtol=0, atol=1e-3 * np.abs(alone - start).max())
