"""Maps a graph onto tiles and schedules its exchange and compute steps. It touches no data."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..ir.formats import FLOAT
from ..ir.graph import Graph, Node, Value
from ..ir.ops import KEEP_ELEMENT_ORDER, OPS, Kind, kind_of
from ..passes import DEFAULT_PASSES, optimise
from . import costs
from .mapping import MIN_BYTES_PER_TILE, Linear, OperandBlocks, Placed, Sharded, TileMapping, Window
from .placement import Parts, placeable_operands
from .planner import DEFAULT_MEMORY_PROPORTION, Matmul, Plan, plan_matmul
from .program import Program, Repeat, Step, StepKind
from .schedule import Schedule
from .targets import Target


class CompileOptions(NamedTuple):
    memory_proportion: float = DEFAULT_MEMORY_PROPORTION
    shards: int | None = None
    passes: Collection[str] = DEFAULT_PASSES


def compile_graph(graph: Graph, target: Target, options: CompileOptions | None = None) -> Program:
    return _Compiler(graph, target, options or CompileOptions()).program


class _Compiler:
    def __init__(self, graph: Graph, target: Target, options: CompileOptions) -> None:
        # Before the passes, so that one which turns a sum into a view changes no plan, nor a bit.
        placeable = placeable_operands(graph)
        graph = optimise(graph, options.passes)
        self.program = Program(graph, target)
        self.target = target
        self.options = options
        # The mappings of stored values, and of those aliases that keep their elements' order.
        self.layouts: dict[Value, TileMapping] = {}
        self.linear: dict[tuple[int, int], Linear] = {}  # shared, so that `counts` is cached
        matmuls = [node for node in graph.walk() if kind_of(node) is Kind.MATMUL]
        self.multiplied = {operand for node in matmuls for operand in node.inputs}
        self.placed_for: dict[Value, Matmul] = {}  # the product that decided an operand's layout
        weights = self._place_weights(matmuls, placeable)
        for value in graph.inputs:
            self._store(value, weights.get(value))
        self.program.steps = self._schedule(graph, outermost=True)

    def _place_weights(
        self, matmuls: Sequence[Node], placeable: Mapping[Value, Parts]
    ) -> dict[Value, Placed]:
        parts: dict[Value, list[tuple[Window, OperandBlocks]]] = {}
        for node in matmuls:
            right = node.inputs[1]
            if right in placeable and right not in self.placed_for:
                self.placed_for[right] = _product(node)
                for value, window in placeable[right]:
                    parts.setdefault(value, []).append((window, self._plan(node).right_mapping()))
        return {value: Placed(value.shape, tuple(own)) for value, own in parts.items()}

    def _plan(self, node: Node) -> Plan:
        matmul = _product(node)
        placed = self.placed_for.get(node.inputs[1]) == matmul
        group = costs.inner_group(matmul.type)  # any less would leave the matrix unit part empty
        at_once = costs.ceil_div(node.attrs.get("inner_at_once") or matmul.inner, group) * group
        part = matmul._replace(inner=min(at_once, matmul.inner))
        plan = plan_matmul(part, self.target, self.options.memory_proportion, placed)
        return plan if part == matmul else plan.repeated_along(matmul.inner)

    def _store(self, value: Value, mapping: TileMapping | None = None) -> TileMapping:
        key = value.size, value.type.bytes
        if mapping is None and key not in self.linear:
            self.linear[key] = Linear.of(value.size, value.type, self.target.tiles)
        mapping = mapping or self.linear[key]
        self.program.mappings[value] = self.layouts[value] = mapping
        return mapping

    def _alias(self, value: Value, sources: Sequence[Value], same_order: bool) -> None:
        stored = [base for source in sources for base in self.program.storage(source)]
        self.program.aliases[value] = tuple(dict.fromkeys(stored))
        if same_order and sources[0] in self.layouts:
            self.layouts[value] = self.layouts[sources[0]]

    def _schedule(self, graph: Graph, outermost: bool) -> list[Step | Repeat]:
        schedule = Schedule(self.program)
        for node in graph.nodes:
            kind = kind_of(node)
            if kind is Kind.VIEW:
                self._alias(node.output, node.inputs, node.op in KEEP_ELEMENT_ORDER)
                if node.op == "transpose" and node.output in self.multiplied:
                    schedule.add(node, self._rearrange(node))
            elif kind is Kind.MATMUL:
                schedule.add(node, self._matmul(node))
            elif node.body:
                schedule.add(node, self._loop(node, node.body, outermost))
            elif kind is not Kind.EMIT:
                schedule.add_local(node, self._local(node))
        return schedule.steps

    def _exchange(self, name: str, busiest: int, total: int, tiles: int) -> list[Step]:
        if self.target.tiles == 1:
            return [Step("compute", f"{name}/copy", costs.ceil_div(busiest, costs.VECTOR_BYTES), 1)]
        cycles = int(costs.exchange_cycles(busiest, total, tiles, self.target))
        sync = Step("sync", name, int(costs.sync_cycles(tiles, self.target)), tiles)
        return [sync, Step("exchange", name, cycles, tiles)]

    def _local(self, node: Node) -> list[Step]:
        """An elementwise or row-wise node: each tile computes the elements that it keeps."""
        result = node.output
        if not node.inputs:
            self._store(result)
            return []  # constants are loaded with the program
        overwritten = [] if node.in_place is None else [node.inputs[node.in_place]]
        if node.op == "accumulate":
            so_far, share = node.inputs
            overwritten = [so_far]
            if share in self.layouts:  # nothing else reads the sum, so it lives with its shares
                (buffer,) = self.program.storage(so_far)
                self.layouts[so_far] = self._store(buffer, self.layouts[share])
        if kind_of(node) is Kind.ROWWISE:
            width, result_width = node.inputs[0].shape[-1], result.shape[-1]
            least_rows = costs.ceil_div(MIN_BYTES_PER_TILE, width * result.type.bytes)
            rows = Linear.spread(result.size, result_width, least_rows, self.target.tiles)
            mapping = self._store(result, rows)
            elements = mapping.counts // result_width * width
        else:
            # Following an operand's mapping saves its exchange.
            known = [self.layouts[v] for v in overwritten or node.inputs if v in self.layouts]
            mapping = self._store(result, max(known, key=lambda m: len(m.counts), default=None))
            elements = mapping.counts
        remote = {i: v for i, v in enumerate(node.inputs) if self.layouts.get(v) != mapping}
        self.program.exchanged[node] = frozenset(remote)
        most, tiles = int(elements.max()), len(elements)
        per_vector = OPS[node.op].cycles[result.type == FLOAT]
        compute = Step(
            "compute", node.name, costs.elementwise_cycles(most, result.type, per_vector), tiles
        )
        if overwritten:
            self._alias(result, overwritten, same_order=True)
        if not remote:
            return [compute]
        # Beside a row of the first input, another may have a single element, such as a label.
        width = node.inputs[0].shape[-1]
        arriving = sum(elements * v.shape[-1] // width * v.type.bytes for v in remote.values())
        temporaries = self.program.temporaries[node] = np.asarray(arriving)
        total = sum(value.size * value.type.bytes for value in remote.values())
        steps = [*self._exchange(node.name, int(temporaries.max()), total, tiles), compute]
        if node.in_place in remote:  # whole rows had to be gathered, and now go back
            steps += self._copy(f"{node.name}/return", [result], overwritten)
        return steps

    def _rearrange(self, node: Node) -> list[Step]:
        """The matrix unit needs an operand's elements in order, so a transpose is not free.

        Tiles gather even shares of it and turn them over. One that is the same at every step has
        been moved out of its loop, and is paid for once.
        """
        value = node.output
        if min(value.shape) == 1:
            return []
        shares = Linear.of(value.size, value.type, self.target.tiles)
        busiest = int(shares.counts.max()) * value.type.bytes
        turn = Step("compute", node.name, costs.copy_cycles(busiest), shares.used)
        total = value.size * value.type.bytes
        return [*self._exchange(node.name, busiest, total, shares.used), turn]

    def _matmul(self, node: Node) -> list[Step | Repeat]:
        plan = self._plan(node).for_rows(node.output.shape[0])
        price, tiles = plan.price(self.target), plan.tiles
        self._store(node.output, plan.mapping())
        self.program.plans[node] = plan
        self.program.exchanged[node] = frozenset({0} if plan.stationary else {0, 1})
        self.program.temporaries[node] = np.full(tiles, int(price.temporary_bytes))

        def steps(*stages: tuple[StepKind, str, int]) -> list[Step | Repeat]:
            return [
                Step(kind, f"{node.name}/{stage}", int(cycles), tiles)
                for kind, stage, cycles in stages
                if cycles and (kind == "compute" or self.target.tiles > 1)
            ]

        def repeated(times: int, once: list[Step | Repeat]) -> list[Step | Repeat]:
            return once if times == 1 else [Repeat(node.name, times, once)]

        one_round = steps(
            ("sync", "operands", price.sync),
            ("exchange", "operands", price.gather),
            ("compute", "multiply", price.multiply),
        )
        one_pass = repeated(plan.rounds, one_round) + steps(("compute", "cast", price.cast))
        for share, add in price.reductions:
            one_pass += steps(
                ("sync", "partials", price.sync),
                ("exchange", "partials", share),
                ("compute", "reduce", add),
            )
        return repeated(plan.passes, one_pass)

    def _loop(self, node: Node, body: Graph, outermost: bool) -> list[Step | Repeat]:
        count, iterations = node.attrs["carried"], node.attrs["steps"]
        finals, histories = node.outputs[:count], node.outputs[count:]
        for carried, final in zip(body.inputs, finals, strict=False):
            self._store(final)
            self._alias(carried, [final], same_order=True)  # the state lives in one buffer
        for piece in body.inputs[count:]:
            self._store(piece)
        for history in histories:
            sharded = None
            if outermost and self.options.shards:
                time = iterations * node.attrs["stride"]
                sharded = Sharded(history.size, time, self.options.shards, self.target.tiles)
            self._store(history, sharded)
        inner = self._schedule(body, outermost=False)
        # One exchange saves a step's results and fetches the next step's slices.
        pieces, sequences = body.inputs[count:], node.inputs[count:]
        start = self._copy(f"{node.name}/start", [*finals, *pieces], [*finals, *sequences])
        totals = {each.output for each in body.nodes if each.op == "accumulate"}  # already there
        saved = [i for i, result in enumerate(body.outputs) if result not in totals]
        advance = self._copy(
            f"{node.name}/advance",
            [*(body.outputs[i] for i in saved), *pieces],
            [*(node.outputs[i] for i in saved), *sequences],
        )
        return [*start, Repeat(node.name, iterations, [*inner, *advance])]

    def _copy(self, name: str, moved: Sequence[Value], ends: Sequence[Value]) -> list[Step]:
        """One exchange that moves each of `moved` to or from its place within `ends`."""
        if not moved:
            return []
        busiest, total, tiles = 0, 0, 1
        for value, end in zip(moved, ends, strict=True):
            places = {*self.program.storage(value), *self.program.storage(end)}
            mappings = [self.program.mappings[place] for place in places]
            busiest += max(_busiest_share(m, value.size) for m in mappings) * value.type.bytes
            total += value.size * value.type.bytes
            tiles = max(tiles, *(len(mapping.counts) for mapping in mappings))
        return self._exchange(name, busiest, total, tiles)


def _product(node: Node) -> Matmul:
    left, right = node.inputs
    rows, (inner, columns) = node.attrs.get("plan_rows", left.shape[0]), right.shape
    return Matmul(rows, inner, columns, left.type, node.attrs["partials"])


def _busiest_share(mapping: TileMapping, elements: int) -> int:
    """The most that one tile holds of a run of this many consecutive elements."""
    if isinstance(mapping, Sharded):
        return int(costs.ceil_div(elements, mapping.group))
    return min(elements, int(mapping.counts.max()))
