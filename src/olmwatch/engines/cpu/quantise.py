"""The detector with its largest products done in 8-bit integers, which halves its time.

onnxruntime's own quantiser does not serve: only its products of matrices are fast in integers, not its convolutions.
So each pair of 1x1 convolutions is rewritten as two such products, over pixels whose channels come last.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper
from onnx.helper import make_node, make_opsetid

_RUNTIME = "com.microsoft"  # The domain of onnxruntime's own operators.
_MIXER = ["Conv", "Add", "Div", "Erf", "Add", "Mul", "Mul", "Conv", "Add"]  # Widen, GELU, narrow.


def suits_this_cpu(cpuinfo: Path = Path("/proc/cpuinfo")) -> bool:
    """Without these instructions, an x86 adds the products in 16 bits, where they overflow."""
    try:
        return not {"avx512_vnni", "avx_vnni"}.isdisjoint(cpuinfo.read_text().split())
    except OSError:
        return False


def quantised(path: Path) -> bytes:
    model = onnx.load(path)
    nodes = list(_rewritten(_without_aliases(model.graph), model.graph))
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.opset_import.append(make_opsetid(_RUNTIME, 1))
    return bytes(model.SerializeToString())


def _without_aliases(graph: onnx.GraphProto) -> list[NodeProto]:
    originals: dict[str, str] = {}
    nodes = []
    for node in graph.node:
        node.input[:] = [originals.get(name, name) for name in node.input]
        if node.op_type == "Identity" and node.output[0] != graph.output[0].name:
            originals[node.output[0]] = node.input[0]
        else:
            nodes.append(node)
    return nodes


def _rewritten(nodes: Sequence[NodeProto], graph: onnx.GraphProto) -> Iterator[NodeProto]:
    constants = {tensor.name: tensor for tensor in graph.initializer}

    def product(source: str, convolve: NodeProto, add: NodeProto, result: str) -> NodeProto:
        weights, bias = (numpy_helper.to_array(constants[node.input[1]]) for node in (convolve, add))
        weights = weights[:, :, 0, 0].T
        steps = np.maximum(np.abs(weights).max(axis=0), 1e-9) / 127
        arrays = {"weights": np.round(weights / steps).astype(np.int8), "steps": steps, "bias": bias.ravel()}
        graph.initializer.extend(numpy_helper.from_array(array, f"{result}.{name}") for name, array in arrays.items())
        inputs = [source, f"{result}.weights", f"{result}.steps", "", f"{result}.bias"]
        return make_node("DynamicQuantizeMatMul", inputs, [result], domain=_RUNTIME)

    kinds, at = [node.op_type for node in nodes], 0
    while at < len(nodes):
        if kinds[at : at + len(_MIXER)] == _MIXER:
            widen, wide_bias, *_, narrow, narrow_bias = nodes[at : at + len(_MIXER)]
            turned, wide, bent, mixed = (f"{widen.output[0]}.{step}" for step in range(4))
            yield make_node("Transpose", widen.input[:1], [turned], perm=[0, 2, 3, 1])
            yield product(turned, widen, wide_bias, wide)
            yield make_node("Gelu", [wide], [bent], domain=_RUNTIME)
            yield product(bent, narrow, narrow_bias, mixed)
            yield make_node("Transpose", [mixed], narrow_bias.output, perm=[0, 3, 1, 2])
            at += len(_MIXER)
        else:
            yield nodes[at]
            at += 1
