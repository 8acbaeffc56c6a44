"""One time step of the RNN, LSTM and GRU, with the matmuls of poplibs' lib/popnn."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..ir.builder import Builder
from ..ir.graph import Value
from .attention import LinearAttention
from .blueprint import Blueprint
from .cell import DeviceCell


class Classic(DeviceCell):
    """A cell with weights, whose output is its first state."""

    output, weights_each_step = "h", False

    def prepare(self, sequences: Mapping[str, Value]) -> Mapping[str, Value]:
        """Weights x for all steps in one matmul, unless each step weights its own."""
        if "w_x" not in self.weights or self.weights_each_step:
            return sequences
        g, spec, x = self.g, self.spec, sequences["x"]
        rows = spec.sequence_size * spec.batch_size
        xw = g.matmul(x, self.weights["w_x"], spec.partials_type, plan_rows=rows, name="xw")
        g.emit(f"xw{self.tag}", xw)
        return {**sequences, "x": xw}

    def feedback(self, h: Value, weight: Value, name: str = "feedback") -> Value:
        # Planned for the full batch, so that packed and padded input give the same bits.
        spec = self.spec
        return self.g.matmul(h, weight, spec.partials_type, plan_rows=spec.batch_size, name=name)

    def biased(self, value: Value, bias: str = "b") -> Value:
        if bias not in self.weights:
            return value
        return self.g.add(value, self.weights[bias], name=f"add_{bias}")

    def both_biases(self, value: Value) -> Value:
        return self.biased(self.biased(value), "b_h")

    def clipped(self, value: Value, limit: float, **options: Any) -> Value:
        return self.g.apply("clip", value, limit=limit, **options) if limit else value

    def activated(self, activation: str, value: Value, **options: Any) -> Value:
        if activation == "hard_sigmoid":
            options["span"] = 1 / self.spec.hard_sigmoid_slope
        return self.g.activate(activation, value, **options)

    def watched(self, pre_activation: Value) -> Value:
        return self.g.watch(f"dz{self.tag}", pre_activation)

    def gates(self, value: Value) -> dict[str, Value]:
        order = self.spec.cell_order
        return dict(zip(order, self.g.split(value, len(order)), strict=True))

    def gate(self, name: str, pre_activation: Value) -> Value:
        activation = self.spec.activation if name == "cell" else self.spec.recurrent_activation
        z = self.clipped(pre_activation, self.spec.clip)
        return self.emitted(name, self.activated(activation, z, name=f"{name}_gate"))

    def emitted(self, name: str, gate: Value) -> Value:
        """Streams a gate out for a dump at once, so that it stays in memory no longer for that."""
        if self.spec.emit_gates:
            self.g.emit(f"gates{self.tag}.{self.spec.cell_order.index(name)}", gate)
        return gate


class Rnn(Classic):
    def step(self, now: Mapping[str, Value], state: Sequence[Value]) -> tuple[list[Value], Value]:
        z = self.g.add(self.feedback(state[0], self.weights["w_h"]), now["x"], name="add_x")
        z = self.clipped(self.watched(self.both_biases(z)), self.spec.clip)
        h = self.activated(self.spec.activation, z, name="h")
        return [h], h


class Lstm(Classic):
    def __init__(self, g: Builder, spec: Blueprint, weights: Mapping[str, Value], tag: str) -> None:
        super().__init__(g, spec, weights, tag)
        # Unless asked to weight the input first, each step does x and h in one product.
        self.weights_each_step = fuse = "w_x" in weights and not spec.pre_weight_input
        self.fused = g.concat([weights["w_x"], weights["w_h"]], axis=0) if fuse else None
        self.peepholes: dict[str, Value] = {}
        if "w_c" in weights:
            rows = (g.reshape(row, row.shape[1:]) for row in g.split(weights["w_c"], 3, axis=0))
            self.peepholes = dict(zip(("input", "forget", "output"), rows, strict=True))

    def step(self, now: Mapping[str, Value], state: Sequence[Value]) -> tuple[list[Value], Value]:
        g, x, (h, c) = self.g, now["x"], state
        if self.fused:
            z = self.feedback(g.concat([x, h], axis=1), self.fused)
        else:
            z = g.add(self.feedback(h, self.weights["w_h"]), x, name="add_x")
        blocks, spec = self.gates(self.watched(self.both_biases(z))), self.spec
        waiting = (spec.coupled_gate, "output" if self.peepholes else None)
        gates = {n: self.peeping_gate(n, z, c) for n, z in blocks.items() if n not in waiting}
        if spec.coupled_gate:
            other = "input" if spec.coupled_gate == "forget" else "forget"
            gates[spec.coupled_gate] = self.emitted(spec.coupled_gate, g.one_minus(gates[other]))
        again = {"recompute": True} if spec.recompute_cell else {}
        kept = g.multiply(gates["forget"], c, name="kept", **again)
        written = g.multiply(gates["input"], gates["cell"], name="written", **again)
        c = self.clipped(g.add(kept, written, name="c", **again), spec.cell_clip, **again)
        if self.peepholes:
            gates["output"] = self.peeping_gate("output", blocks["output"], c)
        g.emit(f"c{self.tag}", c)
        squashed = self.activated(spec.activation, c, name="squashed", **again)
        h = g.multiply(gates["output"], squashed, name="h")
        if "w_p" in self.weights:
            h = self.feedback(h, self.weights["w_p"], "projection")
        return [h, c], h

    def peeping_gate(self, name: str, z: Value, c: Value) -> Value:
        g = self.g
        if name in self.peepholes:
            z = g.add(z, g.multiply(c, self.peepholes[name]), name=f"{name}_peephole")
        if name == "forget" and self.spec.forget_bias:
            z = g.add(z, g.constant(self.spec.forget_bias, z.type), name="add_forget_bias")
        return self.gate(name, z)


_GRU_PRODUCTS = {"feedback": ("reset", "update"), "candidate": ("cell",)}


class Gru(Classic):
    weights_each_step = True  # as in poplibs

    def __init__(self, g: Builder, spec: Blueprint, weights: Mapping[str, Value], tag: str) -> None:
        super().__init__(g, spec, weights, tag)
        self.fused = "w_x" in weights and not spec.reset_after  # x and h share each product
        if not spec.reset_after:  # the candidate's product has to wait for the reset gate
            matrix = g.concat([weights["w_x"], weights["w_h"]], 0) if self.fused else weights["w_h"]
            biases = {n: self.gates(weights[n]) for n in ("b", "b_h") if n in weights}
            self.matrices = self._by_product(self.gates(matrix))
            self.biases = {name: self._by_product(blocks) for name, blocks in biases.items()}

    def _by_product(self, blocks: Mapping[str, Value]) -> dict[str, Value]:
        return {
            product: self.g.concat([blocks[name] for name in names], axis=-1)
            for product, names in _GRU_PRODUCTS.items()
        }

    def _pre_activations(self, product: str, x: Value, h: Value) -> dict[str, Value]:
        """The pre-activations of the gates that share one product."""
        g, names = self.g, _GRU_PRODUCTS[product]
        if self.fused:
            z = self.feedback(g.concat([x, h], axis=1), self.matrices[product], product)
        else:
            given = self.gates(x)
            z = self.feedback(h, self.matrices[product], product)
            z = g.add(z, g.concat([given[name] for name in names], axis=1), name="add_x")
        for name, bias in self.biases.items():
            z = g.add(z, bias[product], name=f"add_{name}")
        # The host joins what is emitted in the order of its labels.
        return {
            name: g.watch(f"dz{self.tag}.{self.spec.cell_order.index(name)}", block)
            for name, block in zip(names, g.split(z, len(names)), strict=True)
        }

    def _reset_before(self, x: Value, h: Value) -> tuple[Value, Value]:
        reset, update = (self.gate(*z) for z in self._pre_activations("feedback", x, h).items())
        z = self._pre_activations("candidate", x, self.g.multiply(reset, h))
        return update, self.gate("cell", z["cell"])

    def _reset_after(self, x: Value, h: Value) -> tuple[Value, Value]:
        g = self.g
        from_x = self.gates(self.biased(self.watched(x)))
        from_h = self.gates(self.biased(self.feedback(h, self.weights["w_h"]), "b_h"))
        reset, update = (self.gate(n, g.add(from_x[n], from_h[n])) for n in ("reset", "update"))
        remembered = g.multiply(reset, from_h["cell"])
        return update, self.gate("cell", g.add(from_x["cell"], remembered))

    def step(self, now: Mapping[str, Value], state: Sequence[Value]) -> tuple[list[Value], Value]:
        g, x, (h,) = self.g, now["x"], state
        if "w_x" in self.weights and not self.fused:
            x = self.feedback(x, self.weights["w_x"], "xw")
            g.emit(f"xw{self.tag}", x)
        gates = self._reset_after if self.spec.reset_after else self._reset_before
        update, candidate = gates(x, h)
        if attention := now.get("attention"):
            update = g.multiply(g.one_minus(attention), update)
        keep, take = update, g.one_minus(update)
        if not self.spec.origin_mode:
            keep, take = take, keep
        h = g.add(g.multiply(keep, h), g.multiply(take, candidate), name="h")
        return [h], h


CELLS: dict[str, type[DeviceCell]] = {
    "rnn": Rnn,
    "lstm": Lstm,
    "gru": Gru,
    "linear-attention": LinearAttention,
}
