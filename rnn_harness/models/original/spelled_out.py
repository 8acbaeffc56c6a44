"""Pairs the cells that a graph spells out with layers, by what they compute.

The graph runs in float64 from drawn states. A layer is the partner of those parts of the states
that its own step gives, from their old values and from some operand of the graph's products.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ...data.conventions import TORCH_GATES
from ...data.datasets import to_data_type
from ...files.torch_names import TORCH_SETTINGS
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays
from ...verdict.expected import exact_results
from ..graph.comparing import Comparer
from ..graph.drawing import Drawer
from ..graph.evaluation import Evaluation, Unsuited
from ..graph.flow import only_moves
from ..graph.recurrence import Recurrence
from ..graph.sampling import Value
from ..graph.structure import Nature, is_float
from ..kernel_forms import BIASES
from ..obstacles import Obstacle
from ..recording import Recording
from ..subject import DrawingFlags
from .directions import LayerDirection

_FRAMES = 4  # of each branch. In one, a zero in x or a saturated gate would hide a weight
_TOLERANCE = 2.0**-20  # for biases that were merged in float
_MOST_PARTS = 32  # of the states, that are as wide as one layer's

Part = tuple[int, ...]  # places in the states, which lie end to end: (rows, units), flattened


class _Step(NamedTuple):
    """One evaluation of the graph."""

    sizes: list[int]  # of each state
    old: Array
    new: Array
    operands: list[Array]
    data_type: str


def pair_cells(
    recurrence: Recurrence,
    layers: Sequence[LayerDirection],
    activations: Sequence[str],
    flags: DrawingFlags,
    real: Recording | None,
) -> tuple[list[LayerDirection], bool]:
    """The layers that the graph computes, and whether they account for all of its cells."""
    partners: dict[LayerDirection, None] = {}
    try:
        branches = list(_steps(recurrence, flags, real.frames[0] | real.start if real else {}))
    except (Obstacle, Unsuited):
        return [], False
    whole = any(branches)
    for step, *others in filter(None, branches):
        matches = _matches(step, layers, activations)
        for again in (_matches(other, layers, activations) for other in others):
            kept = {p: [e for e in own if e in again.get(p, ())] for p, own in matches.items()}
            matches = {parts: rivals for parts, rivals in kept.items() if rivals}
        used: list[LayerDirection] = []
        for rivals in matches.values():
            used.append(min(rivals, key=used.count))
        partners |= dict.fromkeys(used)
        whole &= len({at for parts in matches for part in parts for at in part}) == step.new.size
    return list(partners), whole


def _steps(recurrence: Recurrence, flags: DrawingFlags, seen: Arrays) -> Iterator[list[_Step]]:
    """Some frames along each of the graph's branches."""
    graph, flow, random = recurrence.graph, recurrence.flow, np.random.default_rng(flags.seed)
    exact = Comparer(recurrence, {}).exact
    varying = flow.after(graph.inputs)
    multiplied = (n for n in varying if any(e.nature is Nature.PRODUCT for e in flow.leaving[n]))
    operands = [name for name in flow.before(multiplied, only_moves) if name in varying]
    for recording in Drawer(recurrence, exact, flags, seen).recordings():
        steps = []
        for frame in recording.frames[:: max(1, len(recording.frames) // _FRAMES)]:
            start = {
                name: random.uniform(-1, 1, zero.shape).astype(zero.dtype)
                for name, zero in recording.start.items()
                if is_float(zero.dtype)
            }
            if step := _step_of(recurrence, exact(frame | recording.start | start), operands):
                steps.append(step)
        yield steps


def _step_of(recurrence: Recurrence, run: Evaluation, operands: Sequence[str]) -> _Step | None:
    cells = [state for state in recurrence.cells if state.new in run.values]
    if not cells:
        return None
    known = {n: v for n, v in run.values.items() if isinstance(v, Value) and v.type}
    if any(s.old not in known or s.new not in known for s in cells):
        raise Unsuited("a state is no float, or has no reference")
    old, new = ([known[getattr(s, end)].exact for s in cells] for end in ("old", "new"))
    if [each.size for each in old] != [each.size for each in new]:
        raise Unsuited("a state changes its size")
    distinct = {known[n].exact.tobytes(): known[n].exact for n in operands if n in known}
    before, after = (np.concatenate([each.ravel() for each in end]) for end in (old, new))
    sizes, data_type = [each.size for each in new], known[cells[0].new].type
    return _Step(sizes, before, after, list(distinct.values()), data_type)


def _matches(
    step: _Step, layers: Sequence[LayerDirection], activations: Sequence[str]
) -> dict[tuple[Part, ...], list[LayerDirection]]:
    """For the parts that hold one layer's states, each layer whose step gives them."""
    matches = defaultdict(list)
    outputs: defaultdict[tuple[str, int], list[Array]] = defaultdict(list)
    for layer in (each for each in layers if each.cell and not each.reverse):
        fed = outputs[layer.module, layer.level - 1] if layer.level else step.operands
        for x, activation in product(fed, activations if layer.cell == "rnn" else ["tanh"]):
            for parts in _given_by(step, layer, x, activation):
                matches[parts].append(layer)
                outputs[layer.module, layer.level].append(step.new[list(parts[0])])
    return matches


def _given_by(
    step: _Step, layer: LayerDirection, x: Array, activation: str
) -> Iterator[tuple[Part, ...]]:
    width, (outputs, blocks) = len(layer.parameters["w_x"]), layer.parameters["w_h"].shape
    rows, units = x.size // width, blocks // (len(TORCH_GATES[layer.cell]) or 1)
    if not (x.any() and rows * width == x.size):
        return
    widths = {"h": outputs, "c": units} if layer.cell == "lstm" else {"h": outputs}
    choices = list(product(*(_parts(step, rows, each) for each in widths.values())))
    if not choices:
        return
    # Every choice of parts is tried at once, as further rows.
    places = {s: np.array([parts[at] for parts in choices]) for at, s in enumerate(widths)}
    inputs = {f"{s}0": step.old[places[s]].reshape(-1, n) for s, n in widths.items()}
    inputs["x"] = np.tile(x.reshape(1, rows, width), (1, len(choices), 1))
    inputs |= {s: to_data_type(a, step.data_type) for s, a in layer.parameters.items()}
    inputs = dict.fromkeys(BIASES, np.zeros(blocks)) | inputs
    settings: dict[str, Any] = {
        **TORCH_SETTINGS[layer.cell],
        "activation": activation,
        "cell_order": TORCH_GATES[layer.cell],
        "recurrent_bias": layer.cell != "gru",
        "projection_size": outputs if "w_p" in inputs else 0,
    }
    equations = Layer(layer.cell, 1, len(choices) * rows, width, units, "float", **settings)
    results, agree = exact_results(equations, inputs), np.ones(len(choices), bool)
    for state, at in places.items():
        own = results[f"{state}_last"].reshape(at.shape)
        agree &= np.isclose(step.new[at], own, _TOLERANCE, _TOLERANCE).all(axis=1)
    yield from (parts for parts, agrees in zip(choices, agree, strict=True) if agrees)


def _parts(step: _Step, rows: int, units: int) -> list[Part]:
    """A state may hold several, along an axis before its rows or after them."""
    parts: dict[Part, None] = {}
    start = 0
    for size in step.sizes:
        places = np.arange(start, start := start + size)
        if size and size % (rows * units) == 0:
            stacked, beside = places.reshape(-1, rows, units), places.reshape(rows, -1, units)
            found = *stacked, *beside.swapaxes(0, 1)
            parts |= dict.fromkeys(tuple(each.ravel().tolist()) for each in found)
    return [part for part in parts if step.old[list(part)].any()][:_MOST_PARTS]
