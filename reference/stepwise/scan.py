"""Runs the nodes of a tape over time, forward or backward, many steps at once.

Where the kernel shows a value, the steps after it go on from the kernel's own. That keeps a
chaotic recurrence from amplifying rounding, and makes the first failing step the faulty one. It
also cuts the recurrence: only what stays hidden has to be followed, and sampled for its drift.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from ..budget import drift
from ..budget.drift import Advance, BlockSums, Hidden, Noise
from ..budget.number import Array, Number, join
from ..budget.precision import Precision
from ..tape.carried_states import Carry
from ..tape.nodes import Node
from .evaluation import Values, evaluate
from .stages import Stages
from .wide_states import Rules, errs_with_its_input


class Course(NamedTuple):
    """The order of the steps."""

    backward: bool
    continues: Array  # for each step and row: whether it follows another, or starts afresh

    def order(self, span: slice) -> range:
        """Each step's place in the span."""
        return range(span.stop - span.start)[:: -1 if self.backward else 1]


class _Progress(NamedTuple):
    """What one span leaves to the next."""

    entering: Values  # for each carry's `before`
    samples: list[Array]  # for the hidden ones
    sums: dict[Node, BlockSums]


class Scan:
    def __init__(
        self,
        stages: Stages,
        initial: Mapping[Carry, Number],
        observed: Mapping[Node, Array],
        course: Course,
        precision: Precision | None,
        rules: Rules | None = None,
    ) -> None:
        """`observed` holds the kernel's own values."""
        self.stages, self.hidden, self.initial = stages, stages.hidden, initial
        self.course, self.precision, self.rules = course, precision, rules
        self.observed = {node: observed[node] for node in self.stages.observed}
        self.noises: dict[Carry, Noise] = {}
        entering = {carry.before: start for carry, start in initial.items()}
        sums = {node: BlockSums(len(course.continues)) for node in self.stages.summed}
        self.progress = _Progress(entering, [], sums)

    def run(self, span: slice, values: Values) -> Iterator[tuple[slice, Values]]:
        """The value of every root, for the span or for its parts in turn."""
        judged = _all_judged(self.progress.entering.values())
        if found := (self._at_once if judged else self._all_lost)(span, dict(values)):
            yield span, found
            return
        # An overflow or a NaN bears on the steps after it, even across a restart.
        for at in self.course.order(span):
            step = slice(span.start + at, span.start + at + 1)
            part = {n: v if n.static else v[at : at + 1] for n, v in values.items()}
            yield step, self._one_step(step, part)

    def _at_once(self, span: slice, values: Values) -> Values | None:
        """Evaluates all the span's steps together. None if a carried value may overflow."""
        values |= {n: Number.observed(a[span], self.precision) for n, a in self.observed.items()}
        for stage, settled in self.stages.opening:
            evaluate(stage, values, self.rules)
            for carry in settled:
                values[carry.before] = self._before(carry, span, values[carry.after])
        watched = [values[carry.after] for carry in self.initial if carry not in self.hidden]
        if not _all_judged([*watched, *(values[node] for node in self.observed)]):
            return None
        hidden, progress = self._drifted(span, values, self._followed(span, values))
        values |= {carry.before: self._before(carry, span, hidden[carry]) for carry in hidden}
        evaluate(self.stages.rest, values, self.rules)
        if self._needs_closing(span, values, hidden):
            evaluate(self.stages.closing, values, self.rules)
        watched = [values[carry.after] for carry in self.hidden if carry.after in values]
        if not _all_judged([*watched, *(values[node.operands[0]] for node in self.observed)]):
            return None
        last = slice(0, 1) if self.course.backward else slice(-1, None)
        entering = {c.before: (hidden.get(c) or values[c.after])[last] for c in self.initial}
        self.progress = progress._replace(entering=entering)
        return values

    def _needs_closing(self, span: slice, values: Values, hidden: Mapping[Carry, Number]) -> bool:
        """The loop has already given the hidden values, and the samples their budgets. One step's
        own budget matters only for an initial state's gradient, or if something might overflow.
        """
        if self.course.backward and span.start == 0:
            return True
        inputs = {each for node in self.stages.closing for each in node.operands if not each.static}
        nearby = [*hidden.values(), *(values[each] for each in inputs if each in values)]
        return any(each.may_overflow() for each in nearby)

    def _all_lost(self, span: slice, values: Values) -> Values | None:
        """Evaluates the steps together if every carried value is unjudged, and stays so."""
        entering, steps = self.progress.entering, span.stop - span.start
        if not (self.course.continues[span].all() and _none_judged(entering.values())):
            return None
        values |= {node: each[np.zeros(steps, int)] for node, each in entering.items()}
        self._restarting(span, values)
        if not _none_judged(values[carry.after] for carry in self.initial):
            return None
        for (node, sums), at in product(self.progress.sums.items(), self.course.order(span)):
            sums.add(span.start + at, np.nan * values[node].budget[:1])
        return values

    def _restarting(self, span: slice, values: Values) -> None:
        for node in self.stages.nodes:
            evaluate([node], values, self.rules)
            if node in self.observed:
                values[node] = values[node].restarted(self.observed[node][span])

    def _one_step(self, span: slice, values: Values) -> Values:
        values |= {carry.before: self._before(carry, span) for carry in self.initial}
        self._restarting(span, values)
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
        continues = self.course.continues[span]
        continues = continues.reshape(continues.shape + (1,) * len(carry.after.shape))
        return entering.where(continues, self.initial[carry])

    def _stepper(self, span: slice, values: Values, cast: Callable[[Array], Array]) -> Advance:
        """One step on plain arrays, from the hidden values before it. Some rows start afresh."""
        advance = self.stages.step.over(span.stop - span.start, values, cast)
        afresh = ~self.course.continues[span]
        starts = [cast(self.initial[carry].value) for carry in self.hidden]
        broken = np.asarray(afresh.any(axis=1))

        def restarting(at: int, entering: Sequence[Array]) -> list[Array]:
            if broken[at]:
                entering, rows = [array.copy() for array in entering], afresh[at]
                for array, start in zip(entering, starts, strict=True):
                    array[:, rows] = start[:, rows]
            return advance(at, entering)

        return restarting

    def _followed(self, span: slice, values: Values) -> dict[Carry, Array]:
        """The hidden values after each step."""
        if not self.hidden:
            return {}
        advance = self._stepper(span, values, lambda array: array)
        now = [self.progress.entering[carry.before].value for carry in self.hidden]
        leading, count = self.course.continues[span].shape, len(now)
        nodes = [*(carry.after for carry in self.hidden), *self.stages.kept]
        found = [np.empty(leading + node.shape) for node in nodes]
        for at in self.course.order(span):
            now = advance(at, now[:count])
            for array, value in zip(found, now, strict=False):
                array[at] = value
        values |= zip(self.stages.kept, map(Number, found[count:]), strict=True)
        return dict(zip(self.hidden, found, strict=False))

    def _added(self, span: slice, values: Values, plain: Mapping[Carry, Array]) -> list[Number]:
        """What each step adds to each hidden value: its budget, had it started from exact ones."""
        local = {node: values[node] for node in self.stages.fed}
        for carry, array in plain.items():
            first = Number(self.progress.entering[carry.before].value, None, self.precision)
            after = Number(array, None, self.precision)
            local[carry.before] = self._before(carry, span, after, first)
        evaluate(self.stages.loop, local, self.rules)
        return [local[carry.after].scattered() for carry in plain]

    def _signs(self, values: Values) -> Mapping[Carry, Array]:
        """The sign of what each step adds to a wide state, if only that term is narrow.

        A lasting error then has this sign, so a narrowed state shows after some hundreds of steps.
        """
        assert self.precision
        if not (self.precision.narrow_digits and errs_with_its_input(self.hidden)):
            return {}
        local = {node: values[node] for node in self.stages.fed}
        local |= {n: Number(v.value) for n, v in local.items() if n.op != "matrix"}
        for carry in self.hidden:
            local[carry.before] = Number(np.zeros_like(self.initial[carry].value))
        evaluate(self.stages.loop, local)
        return {carry: np.where(local[carry.after].value < 0, -1, 1) for carry in self.hidden}

    def _drifted(
        self, span: slice, values: Values, plain: Mapping[Carry, Array]
    ) -> tuple[dict[Carry, Number], _Progress]:
        """The hidden values with their budgets, and the samples after the span."""
        if not (self.precision and plain):
            return {c: Number(array) for c, array in plain.items()}, self.progress
        added, order = self._added(span, values, plain), self.course.order(span)
        rough, found, hidden, signs = added[0].rough, {}, [], self._signs(values)
        for stream, ((carry, array), local) in enumerate(zip(plain.items(), added, strict=True)):
            if carry not in self.noises:
                self.noises[carry] = Noise(stream, local[order[0]])
            found[carry] = Number(array, local.budget.copy(), self.precision)
            sigmas = rough(drift.sigmas(local) * signs[carry]) if signs else drift.sigmas(local)
            hidden.append(Hidden(self.noises[carry], rough(array), sigmas, found[carry].budget))
        samples = self.progress.samples or [rough(self.initial[c].value) for c in plain]
        sums = {node: each.copy() for node, each in self.progress.sums.items()}
        advance = self._stepper(span, values, rough)
        samples = drift.follow(advance, span.start, order, samples, hidden, sums.values())
        return found, self.progress._replace(samples=samples, sums=sums)


def _all_judged(numbers: Iterable[Number]) -> bool:
    return all(each.variance is None or each.variance.max() < np.inf for each in numbers)


def _none_judged(numbers: Iterable[Number]) -> bool:
    return all(np.isposinf(each.budget).all() for each in numbers)
