"""One cell's passes over time: what its kernel should have returned, under one-layer names.

Each row's valid steps come first here; network.py reorders them for the reverse direction.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from ..budget.drift import BlockSums
from ..budget.gradient_sums import Terms
from ..budget.number import Array, Assembly, Number, Numbers, join
from ..budget.operations import constant
from ..budget.precision import Precision
from ..tape.carried_states import Carry, carrying, decays, logarithm
from ..tape.nodes import Node, Shape, ancestry
from ..tape.tape import Backward, Tape
from .evaluation import Values, evaluate
from .scan import Course, Scan
from .stages import Stages, usual_stages
from .wide_states import LONGEST_SUM, Rules, Sizes, for_scans, for_wide_states, mean_squares

_ELEMENTS_AT_ONCE = 2**15  # of a state: steps are judged in spans that fit the processor's cache


class Timing(NamedTuple):
    times: Array  # for each step and row, its index in the sequence
    lengths: Array  # for each row
    direction: int
    on_steps: Callable[[int], None]


class _Traces:
    """What a kernel shows of each step. With no precision, every trace is reported."""

    def __init__(
        self, named: Mapping[str, Node], declared: Mapping[str, Sequence[str]], sweep: "Sweep"
    ) -> None:
        self.parts = {
            name: [named[part] for part in parts]
            for name, parts in declared.items()
            if parts[0] in named and (name in sweep.observed or not sweep.precision)
        }
        self.nodes = [part for parts in self.parts.values() for part in parts]
        self.expected = {name: Assembly(sweep.steps) for name in self.parts}
        self.restarts: dict[Node, Array] = {}
        for name, parts in self.parts.items():
            if name in sweep.observed and sweep.tape.restarts:
                cuts = np.cumsum([part.shape[-1] for part in parts[:-1]], dtype=int)
                self.restarts |= zip(parts, np.split(sweep.observed[name], cuts, -1), strict=True)

    def note(self, span: slice, values: Values) -> None:
        for name, parts in self.parts.items():
            expected = join([values[part.operands[0]] for part in parts])
            self.expected[name][span] = expected.flattened()


class Sweep:
    """`observed` holds what the kernel shows of each step, and `expected` gathers the results."""

    def __init__(
        self,
        tape: Tape,
        back: Backward | None,
        parameters: Numbers,
        observed: Mapping[str, Array],
        timing: Timing,
        precision: Precision | None,
    ) -> None:
        """`back` is the backward pass to prepare for, if there will be one."""
        self.tape, self.back, self.observed = tape, back, observed
        self.timing, self.precision, self.expected = timing, precision, Numbers()
        self.steps, self.rows = timing.times.shape
        self.step = np.arange(self.steps)[:, None]
        self.alive = self.step < timing.lengths
        self.statics: Values = {tape.parameters[n]: p[None, None] for n, p in parameters.items()}
        self.sequences: Values = {}  # the givens of every step
        self.saved: list[tuple[slice, Values]] = []  # what else the backward pass reads
        self.rules: Rules = {}

    def forward(self, sequences: Numbers, initial: Numbers, need_output: bool) -> Number | None:
        """Every step's output, if that is needed. `initial` holds the states, as (1, B, ...)."""
        tape, step, reads = self.tape, self.tape.cell, self.back.reads if self.back else []
        own = {name: (name,) for name in (*step.states, step.output)}
        traces, output = _Traces(tape.named, own | dict(step.traces), self), tape.named[step.output]
        roots = [output, *(tape.named[name] for name in initial), *traces.nodes, *reads]
        starts = {tape.carries[name]: start for name, start in initial.items()}
        for carry in tape.echoes(roots):
            zeros = np.zeros((1, self.rows, *carry.after.shape))
            starts[carry] = Number(zeros, None, self.precision)
        self.sequences = {tape.sequences[n]: self._masked(each) for n, each in sequences.items()}
        self.sequences[tape.position] = self._positions()
        for name, start in initial.items():
            repeated = partial(np.broadcast_to, shape=(self.steps, *start.value.shape[1:]))
            self.sequences[tape.initial[name]] = start.map(repeated)
        course = Course(False, self.alive & (self.step > 0))
        widest = max(math.prod(node.shape) for node in (output, *(c.after for c in starts)))
        length = max(1, _ELEMENTS_AT_ONCE // (self.rows * widest))
        spans = [slice(at, min(self.steps, at + length)) for at in range(0, self.steps, length)]
        self._make_rules(roots, starts, spans)
        scan = self._scan(roots, (), starts, traces, course)

        outputs, finals, parts = Assembly(self.steps), dict(initial), []
        for span, values in self._run(scan, traces, ((span, {}) for span in spans)):
            if need_output:
                outputs[span] = values[output].scattered()
            for name, so_far in finals.items():
                finals[name] = self._final(values[tape.named[name].operands[0]], span, so_far)
            parts.append({node: values[node].scattered() for node in reads})
            # A span that had to go step by step may still go back at once.
            if span.stop == (whole := spans[span.start // length]).stop:
                self.saved.append((whole, {n: join([p[n] for p in parts], 0) for n in reads}))
                parts = []
        self.expected |= {f"{name}_last": final for name, final in finals.items()}
        return self._masked(outputs.whole) if need_output else None

    def backward(self, dy: Number | None, final: Numbers, of_parameters: bool) -> Numbers:
        """The gradient of each sequence. `final` holds those of the final states."""
        back, tape = self.back, self.tape
        assert back
        traces = _Traces(back.named, tape.cell.traces, self)
        results = {name: back.gradients[name] for name in tape.sequences}
        sums = back.sums if of_parameters else []
        terms = {
            node: [back.first_with(each, traces.restarts) for each in node.operands]
            for node in sums
        }
        kept = list(
            dict.fromkeys([*results.values(), *(t for each in terms.values() for t in each)])
        )
        if back.dy and dy:
            self.sequences[back.dy] = self._masked(dy)
        starts = {back.carries[name]: start for name, start in final.items()}
        course = Course(True, self.step < self.timing.lengths - 1)
        summed = [gradient for gradient, *_ in terms.values()]
        scan = self._scan([*kept, *traces.nodes], back.reads, starts, traces, course, summed)

        timeline: dict[Node, Assembly] = defaultdict(lambda: Assembly(self.steps))
        last_first = (self.saved.pop() for _ in range(len(self.saved)))
        for span, values in self._run(scan, traces, last_first):
            for node in kept:
                if node not in self.sequences:
                    timeline[node][span] = self._masked(values[node], span)
            for name, start in final.items() if span.start == 0 else ():
                first = values[back.carries[name].after][:1]
                self.expected[f"d{name}0"] = first.where(_rows(self.alive[:1], first), start)
        del values
        whole = self.sequences | {node: timeline.pop(node).whole for node in list(timeline)}
        if of_parameters:
            self._sum_over_time(terms, whole, scan.progress.sums, hidden=not traces.restarts)
        self.sequences, self.statics = {}, {}
        return {name: whole[node] for name, node in results.items()}

    def _make_rules(
        self, roots: Sequence[Node], starts: Mapping[Carry, Number], spans: Sequence[slice]
    ) -> None:
        precision, back = self.precision, self.back
        if not (precision and (precision.narrow_digits or precision.scans)):
            return
        passes = [self.tape.carries.values(), *([back.carries.values()] if back else [])]
        ends = [carry.after for carries in passes for carry in carries]
        every = ancestry([*roots, *ends, *(back.gradients.values() if back else ())])
        if precision.narrow_digits:
            self.rules = for_wide_states(passes, every)
        if precision.scans:
            self.rules = for_scans(self.rules, passes, every, self._sizes(starts, spans))

    def _sizes(self, starts: Iterable[Carry], spans: Sequence[slice]) -> Sizes:
        """Measures the decays and the added terms, running each step from states of zero."""
        carries = self.tape.carries.values()
        logarithms = {node: logarithm(each) for node, each in decays(carrying(carries)).items()}
        roots = [*logarithms.values(), *(carry.after for carry in carries)]
        self._prepare(roots)
        fixed = {c.before: Number(np.zeros((1, 1, *c.after.shape))) for c in starts}
        fixed |= {n: v if n.op == "matrix" else Number(v.value) for n, v in self.statics.items()}
        nodes = ancestry(roots, fixed.keys() | self.sequences.keys())
        sums, fresh = {node: np.zeros(()) for node in logarithms}, 0.0
        for span in spans:
            given = {node: Number(each.value[span]) for node, each in self.sequences.items()}
            values = evaluate(nodes, fixed | given)
            for node, each in logarithms.items():
                sizes = np.nan_to_num(np.abs(values[each].value), posinf=0)
                alive = self.alive[span].reshape(-1, self.rows, *[1] * len(each.shape))
                sums[node] = sums[node] + (sizes * alive).sum(axis=0)
            largest = max(mean_squares(values[carry.after].value).mean() for carry in carries)
            fresh += largest * (span.stop - span.start) / self.steps
        share = min(1, LONGEST_SUM / self.steps)
        # Packed rows may share a chunk.
        return Sizes({node: share * each.max(axis=0) for node, each in sums.items()}, fresh)

    def _sum_over_time(
        self,
        terms: Mapping[Node, Sequence[Node]],
        whole: Values,
        drifts: Mapping[Node, BlockSums],
        hidden: bool,
    ) -> None:
        assert self.back

        @lru_cache(maxsize=1)  # those that share a gradient follow each other
        def terms_of(gradient: Node, shape: Shape) -> Terms:
            dz = whole[gradient].map(lambda array: array.reshape(self.steps, self.rows, *shape))
            return Terms(dz, hidden, drifts.get(gradient))

        for node in sorted(terms, key=lambda node: terms[node][0].serial):
            gradient, *x = terms[node]
            shape = gradient.shape if x else (math.prod(gradient.shape),)
            total = terms_of(gradient, shape).summed(*(whole[each] for each in x))
            self.statics[node] = total.map(methodcaller("reshape", 1, 1, *node.shape))
        met_nan = self.precision and any(np.isnan(each.value).any() for each in whole.values())
        for name in self.tape.parameters:
            self._prepare([gradient := self.back.gradients[name]])
            number = self.statics[gradient][0, 0]
            if met_nan:  # a kernel may get an unused weight's gradient as 0·NaN
                number = number.unjudged((number.value == 0) & (number.budget == 0))
            self.expected[f"d{name}"] = number

    def _scan(
        self,
        roots: Sequence[Node],
        saved: Sequence[Node],
        starts: Mapping[Carry, Number],
        traces: _Traces,
        course: Course,
        summed: Sequence[Node] = (),
    ) -> Scan:
        self._prepare([*roots, *(carry.after for carry in starts)])
        known = frozenset([*self.statics, *self.sequences, *saved])
        stages = (Stages if self.tape.overrides else usual_stages)(
            tuple(roots),
            known,
            tuple(starts),
            tuple(traces.restarts),
            tuple(summed) if self.precision else None,
        )
        return Scan(stages, starts, traces.restarts, course, self.precision, self.rules)

    def _run(
        self, scan: Scan, traces: _Traces, spans: Iterable[tuple[slice, Values]]
    ) -> Iterator[tuple[slice, Values]]:
        for whole, saved in spans:
            given = {node: sequence[whole] for node, sequence in self.sequences.items()}
            for span, values in scan.run(whole, self.statics | saved | given):
                traces.note(span, values)
                yield span, values
                self.timing.on_steps(span.stop - span.start)
        for name in traces.parts:
            self.expected[name] = self._masked(traces.expected.pop(name).whole)

    def _prepare(self, roots: Iterable[Node]) -> None:
        """Computes the nodes behind these roots that are the same at every step."""
        for node in ancestry(roots, self.statics):
            if node.op == "constant":
                self.statics[node] = constant(node.detail, self.precision)
            elif node.static:
                evaluate([node], self.statics, self.rules)

    def _positions(self) -> Number:
        times, lengths, direction, _ = self.timing
        remaining = lengths - 1 - self.step
        axes = np.broadcast_arrays(self.step, times, np.arange(self.rows), direction, remaining)
        return Number(np.stack(axes, axis=-1), None, self.precision)

    def _masked(self, sequence: Number, span: slice = slice(None)) -> Number:
        """The sequence, with exact zeros past each row's length."""
        return sequence.where(_rows(self.alive[span], sequence))

    def _final(self, states: Number, span: slice, so_far: Number) -> Number:
        """The final state, now also of the rows that end in this span."""
        at = self.timing.lengths - 1 - span.start
        here = (at >= 0) & (at < len(states.value))
        if not here.any():
            return so_far
        last = states[np.where(here, at, 0), np.arange(self.rows)][None]
        return last.where(_rows(here[None], last), so_far)


def _rows(mask: Array, like: Number) -> Array | None:
    """A mask over steps and rows, ready for `where`."""
    return None if mask.all() else mask.reshape(mask.shape + (1,) * (like.value.ndim - 2))
