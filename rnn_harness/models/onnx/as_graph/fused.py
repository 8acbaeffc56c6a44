"""A fused recurrent node within a graph, by our own reference: onnx's ignores some options."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ....data.packing import padded_inputs
from ....kernels.adapters import onnx_attention
from ....kernels.adapters.onnx_models import OPERANDS
from ....kernels.adapters.onnx_to_layer import read_node
from ....reference.budget.precision import Precision
from ....spec.layer import Layer
from ....spec.tensors import Array, Arrays, Role, inputs_of, tensors_of
from ....verdict.expected import reference_of
from ...graph.structure import is_float
from ..sites import ATTENTION, OPERATORS, QUANTISED, Declared, Site


class Fused:
    def __init__(self, site: Site) -> None:
        self._site, self._node = site, site.node
        self._attends = site.node.op_type == ATTENTION

    @property
    def has_reference(self) -> bool:
        """A quantiser can be replayed only on the runtime's own values."""
        return self._node.op_type in OPERATORS.keys() - {QUANTISED}

    @property
    def one_step(self) -> bool:
        batch_first = self._attends or any(a.name == "layout" and a.i for a in self._node.attribute)
        first = self._node.input[0] if self._node.input else ""
        return self._site.declared.get(first, Declared()).size(int(batch_first)) == 1

    @property
    def states(self) -> list[tuple[int, int]]:
        """The places of each initial state, and of its final one."""
        first = 3 if self._attends else OPERANDS.index("initial_h")
        return [(first, 1)] if self._attends else [(first, 1), (first + 1, 2)]

    def __call__(self, *operands: Any) -> Sequence[Array]:
        layer, inputs = self._read(operands)
        return self._as_outputs(layer, reference_of(layer).exact(inputs), 1)

    def together(self, samples: Sequence[Sequence[Any]]) -> list[Sequence[Array]]:
        """As the rows of one batch, if they share their weights."""
        layers, each = zip(*map(self._read, samples), strict=True)
        layer, first = layers[0], each[0]
        rows = {n: t.row_axis for n, t in inputs_of(layer).items() if t.role is not Role.PARAMETER}
        if not all(np.array_equal(first[n], own[n]) for own in each for n in first.keys() - rows):
            return [self(*operands) for operands in samples]
        lengths = layer.variable_time_steps and layer.lengths * len(each)
        wide = replace(layer, batch_size=len(each) * layer.batch_size, variable_time_steps=lengths)
        rows |= {"lengths": 0} if lengths else {}
        inputs = first | {n: np.concatenate([own[n] for own in each], at) for n, at in rows.items()}
        exact, kinds = reference_of(wide).exact(inputs), tensors_of(wide)
        parts = {
            n: np.split(a, len(each), kinds[n].row_axis) for n, a in exact.items() if n in kinds
        }
        return [
            self._as_outputs(layer, dict(zip(parts, own, strict=True)), 1)
            for own in zip(*parts.values(), strict=True)
        ]

    def variances(self, operands: Sequence[Any], precision: Precision) -> list[Array]:
        layer, inputs = self._read(operands)
        numbers = reference_of(layer).expectations(inputs, precision)
        found = {name: number.flattened().budget for name, number in numbers.items()}
        if not self._attends:  # with no step shown, the last one's budget stands for them all
            last = found["h_last"].reshape(layer.directions, layer.batch_size, -1).swapaxes(0, 1)
            found["h"] = np.broadcast_to(last, (layer.sequence_size, *last.shape))
        return self._as_outputs(layer, found, 2)

    def _read(self, operands: Sequence[Any]) -> tuple[Layer, Arrays]:
        """In float, which loses a sixteenth of the least noise."""
        values = {
            name: array.astype(np.float32) if is_float(array.dtype) else array
            for name, array in zip(self._node.input, operands, strict=True)
            if name
        }
        layer, inputs = read_node(self._node, values)
        if not min(layer.lengths) or (self._attends and any(self._node.output[2:])):
            raise NotImplementedError("it has an empty row, or returns every step's state")
        return layer, padded_inputs(layer, inputs)

    def _as_outputs(self, layer: Layer, results: Arrays, power: int) -> list[Array]:
        """A variance has `power` 2."""
        if self._attends:
            y = (
                results["y"].swapaxes(0, 1)
                * onnx_attention.split_scale(self._node, layer)[1] ** power
            )
            return [y.reshape(*y.shape[:2], -1), results["s_last"]][: len(self._node.output)]
        steps, rows, sides = layer.sequence_size, layer.batch_size, layer.directions
        y = results["h"].reshape(steps, rows, sides, -1)
        finals = [results[f"{name}_last"].reshape(sides, rows, -1) for name in layer.states]
        if layer.batch_first:
            outputs = [each.swapaxes(0, 1) for each in (y, *finals)]
        else:
            outputs = [y.swapaxes(1, 2), *finals]
        return outputs[: len(self._node.output)]
