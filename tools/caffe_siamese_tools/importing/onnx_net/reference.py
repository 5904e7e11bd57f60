"""Running a graph in ONNX Runtime, which tells every shape and constant, and the results that Caffe must give."""

from __future__ import annotations

import re
from typing import Any, Sequence

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing.onnx_net.graph import Graph, quoted
from caffe_siamese_tools.nets.graph import unused_name

_IR_VERSION = 7  # every runtime reads it, and later ones add nothing that we convert
_NUDGE = 1 + 2e-7  # about one rounding of a float32
_STEADY = 5e-5
_SOURCE_LINES = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(?:cc|h):\d+ (?:[^(]*\(.*?\)(?: const)? )?")


class Reference:
    """`results` has a row for each of the random `images`, for each tensor that was `watched`."""

    def __init__(self, graph: Graph, watched: Sequence[str]) -> None:
        self._graph = graph
        varying = graph.varying_tensors()
        read = dict.fromkeys(name for node in graph.varying_nodes() for name in node.input if name)
        measured = [name for name in varying if name in read or name in watched]
        computed = [name for name in read if name not in graph.initializers and name not in set(measured)]
        self._probes = [("Shape", name) for name in measured] + [("Identity", name) for name in (*computed, *watched)]
        self._session: Any = None

        # The file does not say whether it wants standardised pixels or raw ones, so it gets both.
        rng = np.random.default_rng(0)
        images = np.array([rng.normal(size=graph.shape[1:]), rng.uniform(0, 255, graph.shape[1:])], np.float32)
        runs = [self._run(image) for image in images]
        self.shapes = {name: tuple(runs[0]["Shape", name].tolist()) for name in measured}
        self._computed = {name: runs[0]["Identity", name] for name in computed}

        def has_rows(name: str) -> bool:
            return self.shapes[name][:1] == graph.shape[:1] and 0 not in self.shapes[name]

        def rows(answers: list[dict[tuple[str, str], np.ndarray]], name: str) -> np.ndarray:
            if not has_rows(name):
                raise InputError(
                    f"{graph.path}: {quoted(name)} has shape {self.shapes[name]} for a batch of {graph.shape[0]}, "
                    "wanted a row for each image; try --feature"
                )
            return np.stack([answer["Identity", name][0].ravel() for answer in answers]).astype(float)

        # On the wrong kind of pixels a net may overflow, or magnify rounding. Such an image proves nothing.
        nudged = [self._run(image * np.float32(_NUDGE)) for image in images]
        is_steady = self.differences(rows(nudged, watched[0]), rows(runs, watched[0])) <= _STEADY
        if not is_steady.any():
            raise InputError(f"{graph.path}: {quoted(watched[0])} is not finite and steady even in ONNX Runtime")
        self.images = images[is_steady]
        self.results = {name: rows(runs, name)[is_steady] for name in watched if has_rows(name)}
        self._session = None

    def constant(self, name: str) -> np.ndarray:
        """The value of a tensor that does not depend on the pixels."""
        if name in self._computed:
            return self._computed[name]
        return numpy_helper.to_array(self._graph.initializers[name])

    @staticmethod
    def differences(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """For each row, the greatest difference as a share of the largest value. NaN if one is not finite."""
        with np.errstate(invalid="ignore"):
            return np.abs(found - expected).max(axis=1) / np.maximum(np.abs(expected).max(axis=1), 1e-20)

    def _run(self, image: np.ndarray) -> dict[tuple[str, str], np.ndarray]:
        graph = self._graph
        try:
            self._session = self._session or self._start()
            answers = self._session.run(None, {graph.image: np.broadcast_to(image, graph.shape).copy()})
        except Exception as error:  # its errors have no common class
            cause = " ".join(_SOURCE_LINES.sub("", str(error)[:2000]).split())[:400]
            raise InputError(
                f"{graph.path}: ONNX Runtime {onnxruntime.__version__} cannot run it on images of "
                f"{graph.shape[2]} x {graph.shape[3]}: {cause}"
            ) from None
        return dict(zip(self._probes, answers))

    def _start(self) -> Any:
        graph = self._graph
        taken = {graph.image, *graph.initializers, *(name for node in graph.nodes for name in node.output)}
        outputs = [unused_name(f"probe{index}", taken) for index in range(len(self._probes))]
        probes = [helper.make_node(kind, [name], [output]) for (kind, name), output in zip(self._probes, outputs)]
        probed = helper.make_graph(
            [*graph.nodes, *probes],
            "probed",
            [helper.make_tensor_value_info(graph.image, TensorProto.FLOAT, graph.shape)],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            list(graph.initializers.values()),
        )
        model = helper.make_model(probed, ir_version=_IR_VERSION, opset_imports=[helper.make_opsetid("", graph.opset)])
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # the graph as written
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # what goes wrong is raised as well
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
