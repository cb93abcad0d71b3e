"""Running an ONNX graph on all cores."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime


def cores() -> int:
    """As PyTorch counts them, so that OMP_NUM_THREADS limits both."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    present = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(limit)) if limit.isdecimal() else present


class Runner:
    """Each image goes through alone, on one core. So no core waits for another, and no answer depends on a batch."""

    def __init__(self, graph: bytes | Path) -> None:
        if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":  # which came too late if the caller imported it first
            onnxruntime.disable_telemetry_events()
        self._graph, options = graph.absolute() if isinstance(graph, Path) else graph, onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self.session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self._graph.read_bytes() if isinstance(self._graph, Path) else self._graph,)

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Every output, for (N, H, W, 3) 8-bit pixels."""
        with ThreadPoolExecutor(cores()) as pool:
            rows = list(pool.map(lambda image: self.session.run(None, {"pixels": image[None]}), pixels))
        return [np.concatenate(column) for column in zip(*rows, strict=True)]
