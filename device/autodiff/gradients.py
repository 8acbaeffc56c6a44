"""Reverse-mode differentiation of a graph, through its loops."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

from ..ir.builder import Builder
from ..ir.formats import Format
from ..ir.graph import Graph, GraphError, Node, Value
from ..ir.ops import Kind, kind_of
from .rules import RULES, Outer


def gradients(
    g: Builder,
    seeds: Mapping[Value, Value],
    wrt: Sequence[Value],
    accumulators: Format | None = None,
    rows_at_once: int | None = None,
) -> list[Value]:
    """Add the backward pass of what `g` holds, and return the gradient for each of `wrt`.

    `seeds` maps results to their incoming gradients. Weight and bias gradients are summed in
    the type `accumulators`; by default, in their own. A weight gradient's matmul is planned for
    `rows_at_once` rows of its operands, and goes through the rest in turn; by default, for all.
    """
    pending, g.backward = _Pending(g, accumulators, rows_at_once), True
    for result, seed in seeds.items():
        pending.add(result, seed)
    _propagate(pending, g.nodes, set(wrt))
    return [pending.total_or_zeros(value) for value in wrt]


class _Pending:
    """The contributions to each value's gradient, added up when the total is asked for."""

    def __init__(self, g: Builder, accumulators: Format | None, rows_at_once: int | None) -> None:
        self.g = g
        self.accumulators = accumulators
        self.rows_at_once = rows_at_once
        self.values: defaultdict[Value, list[Value]] = defaultdict(list)
        self.outers: defaultdict[Value, list[Outer]] = defaultdict(list)

    def add(self, value: Value, part: Value | Outer | None) -> None:
        if isinstance(part, Outer):
            self.outers[value].append(part)
        elif part is not None:
            self.values[value].append(part)

    def total(self, value: Value) -> Value | None:
        parts = self.values[value]
        alike: defaultdict[tuple[bool, Format], list[Outer]] = defaultdict(list)
        for outer in self.outers.pop(value, []):
            alike[outer.left is None, outer.partials].append(outer)
        parts += [self._multiply_out(value, outers) for outers in alike.values()]
        if parts:
            parts[:] = [reduce(self.g.add, parts)]
        return parts[0] if parts else None

    def total_or_zeros(self, value: Value) -> Value:
        return self.total(value) or self.g.constant(0, value.type, value.shape)

    def _multiply_out(self, weight: Value, outers: list[Outer]) -> Value:
        g = self.g
        right = g.concat([outer.right for outer in outers], axis=0)
        if lefts := [outer.left for outer in outers if outer.left]:
            left = g.transpose(g.concat(lefts, axis=0))
        else:
            left = g.constant(1, right.type, (1, right.shape[0]))
        type = self.accumulators or weight.type
        # A bias's operands are not copied to many tiles, so there is no memory to save.
        serial = {"inner_at_once": self.rows_at_once} if self.rows_at_once and lefts else {}
        partials = outers[0].partials
        product = g.matmul(left, right, partials, type=type, name="weight_gradient", **serial)
        return g.reshape(product, weight.shape)


def _depending_on(sources: set[Value], nodes: Iterable[Node]) -> set[Value]:
    active = set(sources)
    for node in nodes:
        if not active.isdisjoint(node.reads):
            active.update(node.outputs)
    return active


def _propagate(pending: _Pending, nodes: list[Node], sources: set[Value]) -> None:
    """Walk `nodes` backwards. Loops among them are replaced by ones that keep more histories."""
    active = _depending_on(sources, nodes)
    for position in reversed(range(len(nodes))):
        node = nodes[position]
        if active.isdisjoint(node.outputs):
            continue
        seeds = [pending.total(value) for value in node.outputs]
        if not any(seeds):
            continue
        if node.body and node.attrs.get("recompute"):
            _replay_and_reverse(pending, node, node.body, seeds, active)
        elif node.body:
            nodes[position] = _reverse_loop(pending, node, node.body, seeds, active)
        elif node.op not in RULES:
            raise GraphError(f"{node.op} {node.name} has no gradient")
        elif dy := seeds[0]:
            for which, value in enumerate(node.inputs):
                if value in active:
                    pending.add(value, RULES[node.op](pending.g, node, dy, which))


class _Tape:
    """What the backward loop needs from the forward one: kept as a history, or computed again."""

    def __init__(self, g: Builder, loop: Node, body: Graph) -> None:
        self.g, self.loop, self.body = g, loop, body
        carried = loop.attrs["carried"]
        self.sequences = dict(zip(body.inputs[carried:], loop.inputs[carried:], strict=True))
        self.sequences.update(zip(body.outputs[carried:], loop.outputs[carried:], strict=True))
        self.kept: list[Value] = []
        self.stand_ins: dict[Value, Value] = {}  # forward value -> its twin in the backward body
        self.scanned: dict[Value, Value] = {}  # backward body's input -> the sequence it reads
        self.recomputed: list[Node] = []

    def history(self, value: Value) -> Value:
        if value not in self.sequences:
            self.sequences[value] = self.g.history(value, self.loop.attrs["steps"])
            self.kept.append(value)
        return self.sequences[value]

    def recall(self, value: Value) -> Value:
        node = self.body.producers.get(value)
        if node is None and value not in self.body.inputs:
            return value  # from outside the loop, so the backward body can read it too
        if value not in self.stand_ins:
            twin = self.stand_ins[value] = Value(f"{value.name}'", value.shape, value.type)
            if node and (kind_of(node) is Kind.VIEW or node.attrs.get("recompute")):
                inputs = [self.recall(source) for source in node.inputs]
                self.recomputed.append(node.replace(inputs=inputs, outputs=[twin]))
            elif node and not node.inputs:
                self.recomputed.append(node.replace(outputs=[twin]))
            else:
                self.scanned[twin] = self.history(value)
        return self.stand_ins[value]

    def forward_loop(self) -> Node:
        return self.loop.replace(
            outputs=[*self.loop.outputs, *(self.sequences[value] for value in self.kept)],
            body=Graph(self.body.inputs, self.body.nodes, [*self.body.outputs, *self.kept]),
        )


def _replay_and_reverse(
    pending: _Pending, loop: Node, body: Graph, seeds: list[Value | None], active: set[Value]
) -> None:
    """Add a copy of the loop that keeps the histories, and then its backward twin."""
    g, count, place = pending.g, loop.attrs["carried"], len(pending.g.nodes)
    # The copies keep their nodes' names, and so round alike.
    twins = {v: Value(f"{v.name}'", v.shape, v.type) for v in (*body.inputs, *body.producers)}
    nodes = [
        node.replace(outputs=[twins[node.output]], backward=True)
        for node in body.nodes
        if kind_of(node) is not Kind.EMIT
    ]
    copied = Graph([twins[value] for value in body.inputs], nodes, body.outputs).substitute(twins)
    outputs = [Value(f"{v.name}'", v.shape, v.type) for v in loop.outputs]
    replay = loop.replace(name=g.name("replay"), outputs=outputs, body=copied, backward=True)
    replay = _reverse_loop(pending, replay, copied, seeds, active)
    assert replay.body
    read = {value for node in g.nodes[place:] for value in node.reads}
    needed = [i for i, value in enumerate(replay.outputs) if i < count or value in read]
    lean = Graph(copied.inputs, replay.body.nodes, [replay.body.outputs[i] for i in needed])
    g.nodes.insert(place, replay.replace(outputs=[replay.outputs[i] for i in needed], body=lean))


def _reverse_loop(
    pending: _Pending, loop: Node, body: Graph, seeds: list[Value | None], active: set[Value]
) -> Node:
    """Add the loop's backward twin, and return the forward loop that feeds it."""
    g, count = pending.g, loop.attrs["carried"]
    slices = zip(body.inputs[count:], loop.inputs[count:], strict=True)
    sequences = {piece: whole for piece, whole in slices if whole in active}
    weights = [value for value in body.captured if value in active]

    # The backward body's inputs, each with the value outside that it starts from or scans.
    carried: dict[Value, Value] = {}
    scanned: dict[Value, Value] = {}
    inner = _Pending(g, pending.accumulators, pending.rows_at_once)
    for position, (result, seed) in enumerate(zip(body.outputs, seeds, strict=True)):
        if position < count or seed:
            incoming = g.value("gradient", result.shape, result.type)
            inner.add(result, incoming)
            start = seed or g.constant(0, result.type, result.shape)
            (carried if position < count else scanned)[incoming] = start

    forward_nodes = list(body.nodes)
    with g.scope() as nodes:
        _propagate(inner, forward_nodes, {*body.inputs[:count], *sequences, *weights})
        updated = [inner.total_or_zeros(value) for value in body.inputs[:count]]
        per_step = {piece: inner.total(piece) for piece in sequences}
        deferred = {w: inner.outers.pop(w, []) for w in weights if loop.attrs["batch_weights"]}
        sums = {weight: total for weight in weights if (total := inner.total(weight))}
        so_far = [g.value("accumulator", total.shape, total.type) for total in sums.values()]
        updated += [
            g.apply("accumulate", *pair) for pair in zip(so_far, sums.values(), strict=True)
        ]
    carried |= {value: g.constant(0, value.type, value.shape) for value in so_far}
    rights = [outer.right for outers in deferred.values() for outer in outers]
    results = list(dict.fromkeys([*filter(None, per_step.values()), *rights]))

    tape = _Tape(g, loop, body.with_nodes(forward_nodes))
    draft = Graph([*carried, *scanned], nodes, [*updated, *results])
    draft = draft.substitute({value: tape.recall(value) for value in draft.captured})
    inputs = carried | scanned | tape.scanned
    attrs = {**loop.attrs, "carried": len(carried), "reverse": not loop.attrs["reverse"]}
    backward = Graph(inputs, [*tape.recomputed, *draft.nodes], draft.outputs)
    outputs = g.add_loop(backward, list(inputs.values()), attrs)

    histories = dict(zip(results, outputs[len(carried) :], strict=True))
    for source, final in zip([*loop.inputs[:count], *sums], outputs, strict=False):
        pending.add(source, final)
    for piece, gradient in per_step.items():
        pending.add(sequences[piece], gradient and histories[gradient])
    for weight, outers in deferred.items():
        for left, right, partials in outers:
            all_left = left and g.rows(tape.history(left))
            pending.add(weight, Outer(all_left, g.rows(histories[right]), partials))
    return tape.forward_loop()
