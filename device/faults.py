"""Faults that can be planted in the device, to show that the verdict notices them.

Each rewrites the layer's blueprint, its graph or its compiled program. None of this is shared
with the diagnosis, which has to find them from the outputs alone.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .compiler.program import Program
from .compiler.targets import Target
from .ir.builder import Builder
from .ir.formats import BFLOAT16, FLOAT, HALF, Format
from .ir.graph import Graph, Node, Value
from .ir.permutation import Permutation
from .ir.rewriting import Change, again, change_inputs, change_outputs, replace_nodes
from .models.blueprint import Blueprint
from .models.cells import CELLS
from .models.layers import LayerGraph

GraphRewrite = Callable[[LayerGraph], Graph]


def _lengths(spec: Blueprint) -> tuple[int, ...]:
    return spec.variable_time_steps or (spec.sequence_size,)


def _longest(spec: Blueprint) -> int:
    return min(max(_lengths(spec)), spec.sequence_size)


# What a case must have for a fault to change anything, in the words of the flags.
_NEEDS: dict[str, Callable[[Blueprint], bool]] = {
    "lstm": lambda s: s.cell == "lstm",
    "gru": lambda s: s.cell == "gru",
    "lstm or gru": lambda s: bool(s.cell_order),
    "--reset-after false": lambda s: not s.reset_after,
    "--recurrent-activation sigmoid": lambda s: s.recurrent_activation == "sigmoid",
    "--phase bwd, wu or all": lambda s: s.phase != "fwd",
    "--phase wu or all": lambda s: s.phase in ("wu", "all"),
    "--sequence-size 2 or more": lambda s: s.sequence_size > 1,
    "--batch-size 2 or more": lambda s: s.batch_size > 1,
    "--output-size 2 or more": lambda s: s.output_size > 1,
    "--output-all-sequence true": lambda s: s.output_all_sequence,
    "--variable-time-steps, without --packed": lambda s: s.masked,
    "--reverse": lambda s: s.reverse,
    "--data-type half or float": lambda s: s.data_type != BFLOAT16,
    "--data-type half": lambda s: s.data_type == HALF,
    "--data-type float": lambda s: s.data_type == FLOAT,
    "--partials-type float": lambda s: s.partials_type == FLOAT,
    "--accumulators-type float": lambda s: s.accumulators_type == FLOAT,
    "an activation other than identity": lambda s: s.activation != "identity",
    "square blocks of w_h": lambda s: s.projection_size in (0, s.output_size),
    "padded input": lambda s: s.packed_lengths is None,
    "the input gradient": lambda s: not s.ignore_input_gradient,
    "a bias": lambda s: "b" not in s.omit,
    "h0": lambda s: "h0" not in s.omit,
    "c0": lambda s: "c0" not in s.omit,
    "rnn, lstm or gru": lambda s: bool(s.parameters),
    "s0": lambda s: "s0" not in s.omit and (s.empty_rows == "keep" or _longest(s) > 0),
    "--state-type half or float": lambda s: s.state_type != BFLOAT16,
    "a row with steps": lambda s: _longest(s) > 0,
    "a row of 2 steps or more": lambda s: _longest(s) > 1,
    "a row that ends early": lambda s: min(_lengths(s)) < s.sequence_size,
    "steps in the last row, or --packed": lambda s: not s.masked or _lengths(s)[-1] > 0,
}
_SHARED_PRODUCT = "an --output-size large enough for several tiles"
_BACKWARD, _UPDATE = "--phase bwd, wu or all", "--phase wu or all"
_SQUARE, _MASKED = "square blocks of w_h", "--variable-time-steps, without --packed"
_STEPS, _ROWS, _UNITS = (f"--{n}-size 2 or more" for n in ("sequence", "batch", "output"))


class Fault(NamedTuple):
    kind: str
    summary: str
    needs: tuple[str, ...] = ()
    blueprint: Callable[[Blueprint], Blueprint] = lambda spec: spec
    graph: GraphRewrite = lambda layer: layer.graph
    program: Callable[[Program], Program] = lambda program: program
    attention_needs: tuple[str, ...] = ("rnn, lstm or gru",)  # for a cell with no parameters

    def lacking(self, spec: Blueprint, target: Target, compiled: Callable[[], Program]) -> str:
        needs = self.needs if spec.parameters else self.attention_needs
        if self.kind == "tile" and target.tiles == 1:
            return "more than one tile"
        if _SHARED_PRODUCT in needs:  # a lone tile may hold its operands already
            return "" if _last_feedback_tile(compiled())[1] else _SHARED_PRODUCT
        return " and ".join(need for need in needs if not _NEEDS[need](spec))


def drop_exchange(program: Program, node_name: str, tile: int) -> Program:
    """The tile receives nothing in the exchanges of the named operation."""
    nodes = [node for node in program.exchanged if node.name == node_name]
    return replace(program, missed_exchanges=frozenset((node, tile) for node in nodes))


def corrupt_tile(program: Program, tile: int) -> Program:
    """Everything that the tile computes has one bit wrong."""
    return replace(program, corrupt_tiles=frozenset({tile}))


def _last_feedback_tile(program: Program) -> tuple[str, int]:
    node = next(node for node in program.plans if "/feedback" in node.name)
    return node.name, program.plans[node].tiles - 1


def _last_busy_tile(program: Program) -> int:
    if program.plans:
        return _last_feedback_tile(program)[1]
    written = next(node for node in program.exchanged if "/written" in node.name)
    return len(program.mappings[written.output].counts) - 1


def _names(layer: LayerGraph, stems: str) -> set[str]:
    """In every level and direction."""
    suffixes = [suffix for level in layer.forward.spec.suffixes for suffix in level]
    return {stem + suffix for stem in stems.split() for suffix in suffixes}


def _inputs(stems: str, change: Change, backward_only: bool = False) -> GraphRewrite:
    return lambda layer: change_inputs(layer.graph, _names(layer, stems), change, backward_only)


def _outputs(stems: str, change: Change) -> GraphRewrite:
    return lambda layer: change_outputs(
        layer.graph, lambda i: layer.output_names[i] in _names(layer, stems), change
    )


def _nodes(replacement: Callable[[Builder, Node, Blueprint], Value | None]) -> GraphRewrite:
    return lambda layer: replace_nodes(
        layer.graph, lambda g, n: replacement(g, n, layer.forward.spec)
    )


def _filled(number: float) -> Change:
    # Computed from the value, so that it still has a tile of origin.
    return lambda g, v: g.select(g.constant(0, v.type), v, g.constant(number, v.type))


def _times(factor: float) -> Change:
    return lambda g, value: g.scale(value, factor)


def _through(narrow: Format) -> Change:
    return lambda g, value: g.cast(g.cast(value, narrow), value.type)


def _transposed_blocks(g: Builder, weights: Value) -> Value:
    blocks = g.split(weights, weights.shape[1] // weights.shape[0])
    return g.concat([g.transpose(block) for block in blocks], axis=1)


def _only(axis: int, start: int, stop: int) -> Change:
    """Zeros outside [start, stop); a stop of 0 or less counts from the end."""

    def change(g: Builder, value: Value) -> Value:
        end = stop if stop > 0 else value.shape[axis] + stop
        if start >= end:
            return g.constant(0, value.type, value.shape)
        starts = [start if each == axis else 0 for each in range(len(value.shape))]
        return g.pad(g.slice(value, axis, start, end), starts, value.shape)

    return change


def _batch_major(g: Builder, x: Value) -> Value:
    steps, rows, width = x.shape
    return g.transpose(g.reshape(x, (rows, steps, width)), (1, 0, 2))


def _backwards(g: Builder, sequence: Value) -> Value:
    return g.permute(sequence, Permutation("backwards", lambda: np.arange(sequence.shape[0])[::-1]))


def _dy_backwards(layer: LayerGraph) -> Graph:
    def batch_first(g: Builder, dy: Value) -> Value:
        return g.transpose(_backwards(g, g.transpose(dy, (1, 0, 2))), (1, 0, 2))

    spec = layer.forward.spec
    turned = spec.batch_first and spec.packed_lengths is None
    return _inputs("dy", batch_first if turned else _backwards)(layer)


def _swap_gates(spec: Blueprint) -> Blueprint:
    first, second, *rest = spec.cell_order
    return spec._replace(cell_order=(second, first, *rest))


def _other_activation(spec: Blueprint) -> Blueprint:
    return spec._replace(activation="sigmoid" if spec.activation == "tanh" else "tanh")


def _low_activation(g: Builder, node: Node, spec: Blueprint) -> Value | None:
    return g.scale(again(g, node), 0.98) if node.op == spec.activation else None


def _no_slope(g: Builder, node: Node, spec: Blueprint) -> Value | None:
    return node.inputs[1] if node.op == f"{spec.activation}_grad" else None


def _summing(keep: Callable[[int], Change]) -> GraphRewrite:
    """The weight gradients' matmuls see only some rows; `keep` takes the rows of one step."""

    def replacement(g: Builder, node: Node, spec: Blueprint) -> Value | None:
        if node.op != "matmul" or not node.name.startswith("backward/weight_gradient"):
            return None
        return again(g, node, node.inputs[0], keep(spec.batch_size)(g, node.inputs[1]))

    return _nodes(replacement)


def _mean_over_batch(layer: LayerGraph) -> Graph:
    gradients = " ".join(f"d{stem}" for stem, _ in layer.forward.spec.parameters)
    return _outputs(gradients, _times(1 / layer.forward.spec.batch_size))(layer)


def _narrow_state(g: Builder, node: Node, spec: Blueprint) -> Value | None:
    last = "projection" if spec.projection_size else "[hs]"
    is_state = re.search(rf"^forward.*/{last}(\.\d+)?$", node.name)
    if node.backward and not CELLS[spec.cell].checkpointed:  # a replay computes the state too
        return None
    return _through(BFLOAT16)(g, again(g, node)) if is_state else None


def _half_operands(g: Builder, node: Node, spec: Blueprint) -> Value | None:
    if node.op != "matmul":
        return None
    return again(g, node, *(_through(HALF)(g, value) for value in node.inputs))


# fmt: off
FAULTS: dict[str, Fault] = {
    "swap-gates": Fault("forward", "reads the first two gate blocks the wrong way round",
                        ("lstm or gru",), blueprint=_swap_gates),
    "ignore-h0": Fault("forward", "starts from h = 0, or s = 0", ("h0",),
                       graph=_inputs("h0 s0", _filled(0)), attention_needs=("s0",)),
    "ignore-c0": Fault("forward", "starts from c = 0", ("lstm", "c0"),
                       graph=_inputs("c0", _filled(0))),
    "drop-bias": Fault("forward", "adds no bias", ("a bias",), graph=_inputs("b", _filled(0))),
    "double-bias": Fault("forward", "adds the bias twice", ("a bias",),
                         graph=_inputs("b", _times(2))),
    "transpose-feedback": Fault("forward", "uses each block of w_h transposed",
                                (_UNITS, _SQUARE), graph=_inputs("w_h", _transposed_blocks)),
    "drop-tail": Fault("forward", "leaves the last inner element out of the product with w_h",
                       graph=_inputs("w_h", _only(0, 0, -1))),
    "wrong-activation": Fault("forward", "uses tanh, or sigmoid in place of tanh",
                              blueprint=_other_activation),
    "hard-gates": Fault("forward", "uses hard_sigmoid for the gates",
                        ("lstm or gru", "--recurrent-activation sigmoid"),
                        blueprint=lambda s: s._replace(recurrent_activation="hard_sigmoid")),
    "reset-after": Fault("forward", "applies the reset gate after the product",
                         ("gru", "--reset-after false", _UNITS),
                         blueprint=lambda s: s._replace(reset_after=True)),
    "invert-update": Fault("forward", "keeps what it should replace", ("gru",),
                           blueprint=lambda s: s._replace(origin_mode=not s.origin_mode)),
    "ignore-lengths": Fault("forward", "runs every row to the end",
                            (_MASKED,), graph=_inputs("alive", _filled(1)),
                            attention_needs=(_MASKED, "a row that ends early")),
    "ignore-reverse": Fault("forward", "runs forwards", ("--reverse", _STEPS),
                            blueprint=lambda s: s._replace(reverse=False)),
    "batch-major": Fault("forward", "reads x with batch and time the other way round",
                         (_STEPS, _ROWS, "padded input"), graph=_inputs("x", _batch_major)),
    "untransposed-backward": Fault("backward", "does not transpose w_h on the way back",
                                   (_BACKWARD, _UNITS, _SQUARE),
                                   graph=_inputs("w_h", _transposed_blocks, backward_only=True)),
    "cut-feedback": Fault("backward", "sends no gradient back through w_h", (_BACKWARD,),
                          graph=_inputs("w_h", _filled(0), backward_only=True)),
    "skip-slope": Fault("backward", "leaves out the activation's slope",
                        (_BACKWARD, "an activation other than identity"), graph=_nodes(_no_slope)),
    "reverse-dy": Fault("backward", "reads dy in reversed order",
                        (_BACKWARD, _STEPS, "--output-all-sequence true"),
                        graph=_dy_backwards,
                        attention_needs=(_BACKWARD, "a row of 2 steps or more")),
    "halve-dx": Fault("backward", "scales dx by a half", (_BACKWARD, "the input gradient"),
                      graph=_outputs("dx", _times(0.5))),
    "mean-gradients": Fault("weight update", "averages the weight gradients over the batch",
                            (_UPDATE, _ROWS), graph=_mean_over_batch),
    "zero-bias-gradient": Fault("weight update", "leaves db at zero", (_UPDATE, "a bias"),
                                graph=_outputs("db", _filled(0))),
    "transpose-gradient": Fault("weight update", "stores each block of dw_h transposed",
                                (_UPDATE, _UNITS, _SQUARE),
                                graph=_outputs("dw_h", _transposed_blocks)),
    "skip-first-step": Fault("weight update", "leaves step 0 out of the weight gradients",
                             (_UPDATE, _STEPS), blueprint=lambda s: s._replace(steps_per_wu=0),
                             graph=_summing(lambda rows: _only(0, rows, 0))),
    "overwrite-gradient": Fault("weight update", "keeps only step 0's weight gradients",
                                (_UPDATE, _STEPS), blueprint=lambda s: s._replace(steps_per_wu=0),
                                graph=_summing(lambda rows: _only(0, 0, rows))),
    "half-partials": Fault("precision", "sums in half; --data-set cancelling shows it best",
                           ("--data-type half", "--partials-type float"),
                           blueprint=lambda s: s._replace(partials_type=HALF)),
    "half-accumulators": Fault("precision", "sums the weight gradients in half",
                               (_UPDATE, "--data-type float", "--accumulators-type float"),
                               blueprint=lambda s: s._replace(accumulators_type=HALF)),
    "half-operands": Fault("precision", "rounds the matmuls' operands to half",
                           ("--data-type float",), graph=_nodes(_half_operands)),
    "bfloat16-state": Fault("precision", "keeps h or s in bfloat16", ("--data-type half or float",),
                            graph=_nodes(_narrow_state),
                            attention_needs=("--state-type half or float", "a row with steps")),
    "bfloat16-weights": Fault("precision", "keeps the weights in bfloat16",
                              ("--data-type half or float",),
                              graph=_inputs("w_x w_h w_p", _through(BFLOAT16))),
    "inexact-activation": Fault("precision", "has an activation that is 2% low",
                                ("an activation other than identity",),
                                graph=_nodes(_low_activation)),
    "drop-exchange": Fault("tile", "one tile misses the exchanges of the product with w_h",
                           (_SHARED_PRODUCT,),
                           program=lambda p: drop_exchange(p, *_last_feedback_tile(p))),
    "corrupt-tile": Fault("tile", "one tile gets a bit wrong in everything it computes",
                          program=lambda p: corrupt_tile(p, _last_busy_tile(p)),
                          attention_needs=("steps in the last row, or --packed",)),
}
# fmt: on
