"""Runs the nodes of a tape over time, forward or backward, many steps at once.

Where the kernel shows a value, the steps after it go on from the kernel's own. That keeps a
chaotic recurrence from amplifying rounding, and makes the first failing step the faulty one. It
also cuts the recurrence: only what stays hidden has to be followed, and sampled for its drift.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..budget import drift
from ..budget.drift import BlockSums, Noise
from ..budget.number import Array, Number, join
from ..budget.operations import OPERATIONS
from ..budget.precision import Precision
from ..tape.carried_states import Carry
from ..tape.nodes import Node, ancestry
from .wide_states import Rules, errs_with_its_input

Values = dict[Node, Any]  # Numbers, and the matrices that matmuls take


def evaluate(nodes: Iterable[Node], values: Values, rules: Rules | None = None) -> Values:
    for node in nodes:
        operation = rules[node] if rules and node in rules else OPERATIONS[node.op]
        values[node] = operation(node.detail, *[values[each] for each in node.operands])
    return values


class Course(NamedTuple):
    """The order of the steps."""

    backward: bool
    continues: Array  # for each step and row: whether it follows another, or starts afresh

    def order(self, span: slice) -> range:
        return range(span.start, span.stop)[:: -1 if self.backward else 1]


class _Progress(NamedTuple):
    """What one span leaves to the next."""

    entering: Values  # for each carry's `before`
    samples: dict[Node, Array]  # for the hidden ones
    sums: dict[Node, BlockSums]


class Scan:
    def __init__(
        self,
        roots: Sequence[Node],
        known: Iterable[Node],
        initial: Mapping[Carry, Number],
        observed: Mapping[Node, Array],
        course: Course,
        precision: Precision | None,
        summed: Sequence[Node] = (),
        rules: Rules | None = None,
    ) -> None:
        """Each span comes with the `known` nodes. `observed` holds the kernel's own values.

        The `summed` nodes will be added up over time, so it matters how long their errors last.
        """
        self.initial, self.course, self.precision = initial, course, precision
        self.rules = rules
        done = {*known, *(carry.before for carry in initial)}
        self.nodes = ancestry([*roots, *(carry.after for carry in initial)], done)
        self.observed = {node: observed[node] for node in self.nodes if node in observed}
        self.noises: dict[Carry, Noise] = {}
        self._plan(set(known) | self.observed.keys(), summed if precision else ())
        entering = {carry.before: start for carry, start in initial.items()}
        sums = {
            node: BlockSums.over(len(course.continues)) for node in summed if node in self.sampled
        }
        self.progress = _Progress(entering, {}, sums)

    def _plan(self, done: set[Node], summed: Sequence[Node]) -> None:
        """Sorts the nodes into stages that need no loop, the loop, and the rest."""
        self.stages: list[tuple[list[Node], list[Carry]]] = []
        self.hidden = list(self.initial)
        while not self.stages or self.stages[-1][1]:
            stage = []
            for node in self.nodes:
                if node not in done and done.issuperset(node.operands):
                    stage.append(node)
                    done.add(node)
            settled = [carry for carry in self.hidden if carry.after in done]
            self.hidden = [carry for carry in self.hidden if carry not in settled]
            done.update(carry.before for carry in settled)
            self.stages.append((stage, settled))
        entering = {carry.before for carry in self.hidden}
        self.loop = ancestry([carry.after for carry in self.hidden], done | entering)
        self.sampled = ancestry([*self.loop, *summed], done | entering)
        self.rest = [node for node in self.nodes if node not in done]
        self.fed = {each for node in self.sampled for each in node.operands if each in done}

    def run(self, span: slice, values: Values) -> Iterator[tuple[slice, Values]]:
        """The value of every node, for the span or for its parts in turn."""
        judged = _all_judged(self.progress.entering.values())
        if judged and (found := self._at_once(span, dict(values))):
            yield span, found
            return
        # An overflow or a NaN bears on the steps after it, even across a restart.
        for step in self.course.order(span):
            at = step - span.start
            part = {n: v if n.static else v[at : at + 1] for n, v in values.items()}
            yield slice(step, step + 1), self._one_step(slice(step, step + 1), part)

    def _at_once(self, span: slice, values: Values) -> Values | None:
        """Evaluates all the span's steps together. None if a carried value may overflow."""
        values |= {n: Number.observed(a[span], self.precision) for n, a in self.observed.items()}
        for stage, settled in self.stages:
            evaluate(stage, values, self.rules)
            for carry in settled:
                values[carry.before] = self._before(carry, span, values[carry.after])
        watched = [values[carry.after] for carry in self.initial if carry not in self.hidden]
        if not _all_judged([*watched, *(values[node] for node in self.observed)]):
            return None
        hidden, progress = self._drifted(span, values, self._followed(span, values))
        values |= {carry.before: self._before(carry, span, hidden[carry]) for carry in hidden}
        evaluate(self.rest, values, self.rules)
        expected = [values[node.operands[0]] for node in self.observed]
        if not _all_judged([*expected, *(values[carry.after] for carry in self.hidden)]):
            return None
        last = slice(0, 1) if self.course.backward else slice(-1, None)
        after = {carry: values[carry.after] for carry in self.initial} | hidden
        self.progress = progress._replace(entering={c.before: a[last] for c, a in after.items()})
        return values

    def _one_step(self, span: slice, values: Values) -> Values:
        values |= {carry.before: self._before(carry, span) for carry in self.initial}
        for node in self.nodes:
            evaluate([node], values, self.rules)
            if node in self.observed:
                values[node] = values[node].restarted(self.observed[node][span])
        entering = {carry.before: values[carry.after] for carry in self.initial}
        plain = {carry: values[carry.after].value for carry in self.hidden}
        hidden, progress = self._drifted(span, values, plain)
        for carry, number in hidden.items():
            lost = np.isinf(values[carry.after].budget) | ~np.isfinite(number.budget)
            entering[carry.before] = number.unjudged(lost & ~np.isnan(number.value))
        self.progress = progress._replace(entering=entering)
        return values

    def _before(
        self, carry: Carry, span: slice, after: Number | None = None, first: Number | None = None
    ) -> Number:
        """What enters each step of the span."""
        entering = first or self.progress.entering[carry.before]
        if after and len(after.value) > 1:
            parts = [after[1:], entering] if self.course.backward else [entering, after[:-1]]
            entering = join(parts, axis=0)
        if self.course.continues[span].all():
            return entering
        return entering.where(self._continues(span, carry), self.initial[carry])

    def _continues(self, span: slice, carry: Carry) -> Array:
        continues = self.course.continues[span]
        return continues.reshape(continues.shape + (1,) * len(carry.after.shape))

    def _stepper(
        self, nodes: list[Node], span: slice, values: Values, rough: Callable[[Array], Array]
    ) -> Callable[[int, Mapping[Node, Array]], Values]:
        """One step on plain arrays, from the hidden values before it."""
        fixed = {node: values[node] for node in self.fed if node.op == "matrix"}
        arrays = {node: rough(values[node].value) for node in self.fed - fixed.keys()}
        fixed |= {node: Number(arrays.pop(node)) for node in list(arrays) if node.static}
        starts = {carry: rough(self.initial[carry].value) for carry in self.hidden}
        unbroken = np.asarray(self.course.continues[span].all(axis=1))

        def advance(step: int, entering: Mapping[Node, Array]) -> Values:
            at = step - span.start
            now = fixed | {node: Number(a[at : at + 1]) for node, a in arrays.items()}
            for carry, start in starts.items():
                array = entering[carry.before]
                if not unbroken[at]:
                    array = np.where(self._continues(slice(step, step + 1), carry), array, start)
                now[carry.before] = Number(array)
            return evaluate(nodes, now)

        return advance

    def _followed(self, span: slice, values: Values) -> dict[Carry, Array]:
        """The hidden values after each step."""
        if not self.hidden:
            return {}
        advance = self._stepper(self.loop, span, values, lambda array: array)
        entering = {c.before: self.progress.entering[c.before].value for c in self.hidden}
        steps = span.stop - span.start
        found = {c: np.empty((steps, *self.initial[c].value.shape[1:])) for c in self.hidden}
        for step in self.course.order(span):
            now = advance(step, entering)
            for carry, array in found.items():
                entering[carry.before] = array[step - span.start] = now[carry.after].value
        return found

    def _added(self, span: slice, values: Values, plain: Mapping[Carry, Array]) -> list[Number]:
        """What each step adds to each hidden value: its budget, had it started from exact ones."""
        local = {node: values[node] for node in self.fed}
        for carry, array in plain.items():
            first = Number(self.progress.entering[carry.before].value, None, self.precision)
            after = Number(array, None, self.precision)
            local[carry.before] = self._before(carry, span, after, first)
        evaluate(self.loop, local, self.rules)
        return [local[carry.after].scattered() for carry in plain]

    def _signs(self, values: Values) -> Mapping[Carry, Array]:
        """The sign of what each step adds to a wide state, if only that term is narrow.

        A lasting error then has this sign, so a narrowed state shows after some hundreds of steps.
        """
        assert self.precision
        if not (self.precision.narrow_digits and errs_with_its_input(self.hidden)):
            return {}
        local = {node: values[node] for node in self.fed}
        local |= {n: Number(v.value) for n, v in local.items() if n.op != "matrix"}
        for carry in self.hidden:
            local[carry.before] = Number(np.zeros_like(self.initial[carry].value))
        evaluate(self.loop, local)
        return {carry: np.where(local[carry.after].value < 0, -1, 1) for carry in self.hidden}

    def _drifted(
        self, span: slice, values: Values, plain: Mapping[Carry, Array]
    ) -> tuple[dict[Carry, Number], _Progress]:
        """The hidden values with their budgets, and the samples after the span."""
        if not (self.precision and plain):
            return {c: Number(array) for c, array in plain.items()}, self.progress
        added, order = self._added(span, values, plain), self.course.order(span)
        rough, found, parts, signs = added[0].rough, {}, [], self._signs(values)
        for stream, ((carry, array), local) in enumerate(zip(plain.items(), added, strict=True)):
            if carry not in self.noises:
                self.noises[carry] = Noise(stream, local[order[0] - span.start])
            found[carry] = Number(array, local.budget.copy(), self.precision)
            sigmas = rough(drift.sigmas(local) * signs[carry]) if signs else drift.sigmas(local)
            parts.append((carry, sigmas, rough(array), found[carry].budget))
        advance = self._stepper(self.sampled, span, values, rough)
        samples = {c.before: rough(self.initial[c].value) for c in plain} | self.progress.samples
        sums = self.progress.sums
        for step in order:
            now, at = advance(step, samples), step - span.start
            sums = {node: so_far.after(step, now[node].value) for node, so_far in sums.items()}
            for carry, sigmas, centres, variances in parts:
                moved = now[carry.after].value
                variances[at] += drift.spread(moved, centres[at])
                samples[carry.before] = moved + sigmas[at] * self.noises[carry].at(step)
        return found, self.progress._replace(samples=samples, sums=sums)


def _all_judged(numbers: Iterable[Number]) -> bool:
    return all(each.variance is None or each.variance.max() < np.inf for each in numbers)
