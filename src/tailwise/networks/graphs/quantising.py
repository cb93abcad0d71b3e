"""An ONNX graph in 8 bits: a quarter of the size and, for a transformer on a CPU, well over the speed.

onnxruntime's own dynamic quantisation takes one range for a whole batch, so that an image's answer would depend on its
neighbours, and a few large tokens would cost all the others their precision. Here each token has its own range.
"""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tailwise.serving.runner import Runner

# Without VNNI, a CPU adds two products of 255 and a weight in 16 bits. Larger weights would saturate there.
_WEIGHT_STEPS = 64
_NARROWEST, _FEWEST_FOR_8_BITS, _FEWEST_FOR_16_BITS = 64, 2**11, 2**16


def attempts(graph: onnx.ModelProto, pixels: np.ndarray) -> Iterator[tuple[int, ...]]:
    """Ever more layers to leave in float: first none, and then those that rounding harms most on these images."""
    yield ()
    worst = np.argsort(-_errors(graph, pixels[:2]), kind="stable").tolist()
    for count in dict.fromkeys(-(-len(worst) // part) for part in (12, 4, 1) if worst):
        yield tuple(sorted(worst[:count]))


def products(graph: onnx.ModelProto) -> list[onnx.NodeProto]:
    """The layers that can work in 8 bits: products of many tokens with a large matrix of weights."""
    shapes = {weights.name: weights.dims for weights in graph.graph.initializer}
    axes = {value.name: len(value.type.tensor_type.shape.dim) for value in graph.graph.value_info}
    return [
        node
        for node in graph.graph.node
        if node.op_type == "MatMul" and axes.get(node.input[0], 0) > 2
        if len(shape := shapes.get(node.input[1], ())) == 2 and min(shape) >= _NARROWEST
    ]


def quantised(graph: onnx.ModelProto, in_float: Collection[int] = (), wider: Collection[str] = ()) -> bytes:
    """The `products` numbered `in_float`, and the convolutions, store their weights in 8 bits but work in float32.

    Those whose operator, "Conv" or "MatMul", is among the `wider` store them in 16 bits or more.
    """
    layers = {node.output[0]: number for number, node in enumerate(products(graph))}
    # PyTorch guards attention against rows that are all masked, which an image has none of.
    softmaxes = {node.output[0] for node in graph.graph.node if node.op_type == "Softmax"}
    guards = {node.output[0] for node in graph.graph.node if node.op_type == "IsNaN" and node.input[0] in softmaxes}
    new = _Rewriting(graph)
    for node in graph.graph.node:
        number = layers.get(node.output[0])
        if number is not None and number not in in_float:
            new.multiply(node)
            continue
        if node.op_type == "Where" and node.input[0] in guards:
            new.add("Identity", node.input[2], output=node.output[0])
            continue
        if node.output[0] in guards:
            continue
        if (number is not None or node.op_type == "Conv") and node.op_type not in wider:
            new.store_in_8_bits(node.input[1], axis=0 if number is None else 1)
        new.nodes.append(node)
    return new.finished().SerializeToString()


def _rounded(values: np.ndarray, axis: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers, and a scale for each slice along `axis`."""
    others = tuple(other for other in range(values.ndim) if other != axis)
    scale = np.abs(values).max(others, keepdims=True).clip(1e-30) / np.float32(steps)
    return np.rint(values / scale).astype(np.int8), scale


def _errors(graph: onnx.ModelProto, pixels: np.ndarray) -> np.ndarray:
    """How much each of the `products` would be off, relative to its result."""
    layers, count = products(graph), len(graph.graph.output)
    names = list(dict.fromkeys(node.input[0] for node in layers))
    graph.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    inputs = dict(zip(names, Runner(graph.SerializeToString())(pixels)[count:], strict=True))
    del graph.graph.output[count:]
    stored, errors = {weights.name: weights for weights in graph.graph.initializer}, []
    for node in layers:
        weights = numpy_helper.to_array(stored[node.input[1]])
        tokens = inputs[node.input[0]].reshape(-1, len(weights))
        exact = tokens @ weights
        rough = np.multiply(*_rounded(tokens, 0, 127)) @ np.multiply(*_rounded(weights, 1, _WEIGHT_STEPS))
        errors.append(np.mean(np.linalg.norm(rough - exact, axis=1) / np.linalg.norm(exact, axis=1).clip(1e-30)))
    return np.array(errors)


class _Rewriting:
    def __init__(self, graph: onnx.ModelProto) -> None:
        self.graph, self.nodes = graph, list[onnx.NodeProto]()
        self.stored = {weights.name: weights for weights in graph.graph.initializer}
        self._tokens: dict[str, tuple[str, str]] = {}

    def constant(self, name: str, values: np.ndarray | np.generic) -> str:
        self.stored[name] = numpy_helper.from_array(np.asarray(values), name)
        return name

    def add(self, operation: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operation, inputs, [output or f"q{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def multiply(self, node: onnx.NodeProto) -> None:
        (tokens, name), one = node.input, self.constant("q.one", np.float32(1))
        middle = self.constant("q.middle", np.uint8(128))
        if tokens not in self._tokens:  # queries, keys and values share theirs
            largest = self.add("ReduceMax", self.add("Abs", tokens), self.constant("q.last", np.array([-1])))
            step = self.add("Mul", largest, self.constant("q.step", np.float32(1 / 127)))
            step = self.add("Max", step, self.constant("q.tiny", np.float32(1e-30)))
            scaled = self.add("Mul", tokens, self.add("Reciprocal", step))
            self._tokens[tokens] = self.add("QuantizeLinear", scaled, one, middle), step
        whole, step = self._tokens[tokens]
        values, scale = _rounded(numpy_helper.to_array(self.stored[name]), 1, _WEIGHT_STEPS)
        weights, scales = self.constant(f"{name}.q7", values), self.constant(f"{name}.s7", scale[0])
        product = self.add("MatMulIntegerToFloat", whole, weights, one, scales, middle, domain="com.microsoft")
        self.add("Mul", product, step, output=node.output[0])

    def store_in_8_bits(self, name: str, axis: int) -> None:
        """onnxruntime turns them back as it opens the file."""
        if name in self.stored and np.prod(self.stored[name].dims) >= _FEWEST_FOR_8_BITS:
            values, scale = _rounded(numpy_helper.to_array(self.stored.pop(name)), axis, 127)
            floats = self.add("Cast", self.constant(f"{name}.q8", values), to=TensorProto.FLOAT)
            self.add("Mul", floats, self.constant(f"{name}.s8", scale), output=name)

    def finished(self) -> onnx.ModelProto:
        """Other large tables, such as the embeddings of the positions, are stored in 16 bits."""
        used, casts = {name for node in self.nodes for name in node.input}, []
        for name in sorted(used & self.stored.keys()):
            stored = self.stored[name]
            is_large = stored.data_type == TensorProto.FLOAT and np.prod(stored.dims) >= _FEWEST_FOR_16_BITS
            if is_large and 1e-2 < np.abs(values := numpy_helper.to_array(stored)).max() < 1e4:
                used = used - {name} | {half := self.constant(f"{name}.16", values.astype(np.float16))}
                casts.append(helper.make_node("Cast", [half], [name], to=TensorProto.FLOAT))
        old, kept = self.graph, [weights for name, weights in self.stored.items() if name in used]
        graph = helper.make_graph(casts + self.nodes, old.graph.name, old.graph.input, old.graph.output, kept)
        opsets = [*old.opset_import, helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=old.ir_version)
        model.metadata_props.extend(old.metadata_props)
        return model
