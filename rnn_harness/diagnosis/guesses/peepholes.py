"""Mistakes with peepholes: their order, the cell that they see, and their paths back to it."""

from collections.abc import Iterator
from functools import partial
from itertools import permutations

from ...reference.cells.lstm import PEEPHOLES
from ...reference.tape.overrides import Computed, Rule, Scope
from ...reference.tape.paths import Path
from ...reference.tape.tracing import Traced
from ...spec.findings import Finding
from ...spec.layer import Layer
from ...spec.tensors import Tensor
from ..hypothesis import Change, Guess, Hypothesis, of_tensors

_WEIGHTS = "w_c"


def peephole_term(gate: str, scope: Scope, cell: Traced | None = None) -> Traced:
    """Returns what the gate's peephole adds. It sees `cell` if given, or else the right cell."""
    seen = scope["c" if gate == "output" else "c_before"] if cell is None else cell
    term: Traced = scope[_WEIGHTS][PEEPHOLES.index(gate)] * seen
    return term


def peephole_guesses(layer: Layer) -> Iterator[Guess]:
    if not layer.peepholes:
        return
    for order, rearranged in _other_orders():
        yield of_tensors(Finding("peephole-order", order), [_WEIGHTS], rearranged)
    yield Guess(Finding("peephole-old-cell"), partial(_output_seeing, False))
    if layer.cell_clip:
        yield Guess(Finding("peephole-unclipped"), partial(_output_seeing, True), fallback=True)


def backward_peephole_guesses(layer: Layer, tensor: Tensor) -> Iterator[Guess]:
    if not layer.peepholes:
        return
    gates = tuple(gate for gate in PEEPHOLES if gate != layer.coupled_gate)
    for some in dict.fromkeys([gates, gates[:-1], *zip(gates)]):
        yield Guess(Finding("peephole-path", ", ".join(some)), partial(_without_paths, some))
    for order, rearranged in _other_orders() if tensor.slot.stem == _WEIGHTS else ():
        mistake = Finding("peepholes-written", order, tensor=tensor.name)
        yield of_tensors(mistake, [tensor.name], rearranged)


def _other_orders() -> Iterator[tuple[str, Change]]:
    """Yields each wrong order, with a change that takes rows in that order to ours."""
    for order in permutations(PEEPHOLES):
        if order != PEEPHOLES:
            rows = [order.index(gate) for gate in PEEPHOLES]
            yield ",".join(order), partial(lambda rows, weights: weights[rows], rows)


def _path_to_cell(hypothesis: Hypothesis, gate: str) -> Path:
    row = PEEPHOLES.index(gate)
    return next(p for p in hypothesis.tape.paths if p.factor == f"{_WEIGHTS}[{row}:{row + 1}]")


def _output_seeing(unclipped: bool, hypothesis: Hypothesis) -> Hypothesis:
    def term(_: Traced, scope: Scope) -> Traced:
        return peephole_term("output", scope, scope[seen])

    paths = hypothesis.tape.paths
    seen = next(path.operand for path in paths if path.node == "c") if unclipped else "c_before"
    return hypothesis.with_overrides(Computed(_path_to_cell(hypothesis, "output").node, term))


def _without_paths(gates: tuple[str, ...], hypothesis: Hypothesis) -> Hypothesis:
    paths = (_path_to_cell(hypothesis, gate) for gate in gates)
    return hypothesis.with_overrides(*(Rule(path, lambda way: None) for path in paths))
