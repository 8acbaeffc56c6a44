"""Draws the frames of a whole model, of whose inputs the file says little.

The exact reference tries sizes, integers and magnitudes, before the runtime gets any.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

from ...host.resources import memory_limit
from ...spec.errors import BadInput
from ...spec.findings import Finding
from ...spec.tensors import Array, Arrays, Shape
from ..obstacles import Obstacle, TooLarge
from ..recording import Recording, first_states
from ..subject import DrawingFlags
from .evaluation import Evaluation, Evaluator, Unsuited
from .open_axes import ROWS, WIDTH, Axes, likely_axes, shapes_of, swapped
from .recurrence import Recurrence
from .sampling import Value
from .structure import Branch, Loop, Nature, Operator, is_float, walk

_FRAMES, _CALLS = 32, 4  # of a stream; and of a model that carries its state only within a call
_ROWS = 2, 1
_WIDTHS = 32, 512, 256, 1024, 128, 64, 160, 320, 400, 480, 2048, 16_000, 1
_COUNTS = 32, 8, 2, 1, 0  # for integers, which may be tokens, lengths or turns
_LEVELS = [8.0**n for n in (-1, 1, -2, 2, -3, 3, 4, 5)]  # up to audio as 16-bit integers
_BY_QUARTER = 1, 1, 1 / 8, 4  # the level of each quarter of the frames
_LIVELY = 0.01  # how far a change of the frame moves a state, over that state's size
_MOST_SETTINGS, _MOST_WIDTHS = 32, 3


class _Form(NamedTuple):
    shapes: Mapping[str, Shape]  # of the inputs that are drawn
    fixed: Arrays  # the others
    most: int = 1  # of an integer
    level: float = 1.0
    lowest: float = -1.0  # of a float, in levels


class Drawer:
    def __init__(
        self, recurrence: Recurrence, exact: Evaluator, flags: DrawingFlags, seen: Arrays
    ) -> None:
        """`seen` is a real frame, if there is one. It tells what the file leaves open."""
        self._recurrence, self._graph, self._exact = recurrence, recurrence.graph, exact
        self._pairs, self._flags, self._seen = recurrence.pairing.pairs, flags, seen
        self._is_stream = any(not state.loop for state in recurrence.states)
        self._names = [name for name in self._graph.inputs if name not in self._pairs.values()]
        self._width = flags.frame_size if self._is_stream else flags.sequence_size
        self._frames = (flags.sequence_size or _FRAMES) if self._is_stream else _CALLS
        for name in (name for name in self._names if self._graph.ports[name].dtype is None):
            raise Obstacle(Finding("not-drawn", f"{name} is no tensor"))
        self._axes = likely_axes(self._graph, list(self._pairs.values()), seen)
        if any(state.loop for state in recurrence.states):
            self._axes = max(self._axes, swapped(self._axes), key=self._work)

    def recordings(self) -> list[Recording]:
        """One for each setting of the switches that reaches further operators."""
        everything = {operator for operator, _ in walk(self._graph)}
        found, reached, problems = [], set[Operator](), list[str]()
        for least, setting in product((False, True), self._settings()):
            running = self._running(setting, least, problems)
            for form, evaluation in islice(running, 1):
                if not evaluation.ran <= reached:
                    alike = (other for other, own in running if own.ran == evaluation.ran)
                    found.append(self._recording(self._livened(form, alike)))
                    reached |= evaluation.ran
            if reached == everything:
                break
        if not found:
            raise Obstacle(Finding("not-drawn", problems[0]))
        return found

    def warnings(self) -> Iterator[Finding]:
        used = {axis for axes in self._axes.values() for axis in axes}
        width = "frame-size" if self._is_stream else "sequence-size"
        if self._flags.batch_size and ROWS not in used:
            yield Finding("idle", "batch-size", reason="the file fixes the graph's rows")
        if self._width and WIDTH not in used:
            yield Finding("idle", width, reason="the file fixes the graph's sizes")
        if self._flags.frame_size and not self._is_stream:
            yield Finding("idle", "frame-size", reason="no output feeds an input")

    def _work(self, axes: Axes) -> int:
        """The operators that a call runs, which grow with the axis that a loop steps along."""
        try:
            return self._tried(_Form(shapes_of(axes, rows=2, width=3), {})).work
        except Unsuited:
            return 0

    def _settings(self) -> list[Arrays]:
        """Values for the integers and flags on which a branch or a loop's start depends."""
        flow, graph, choices = self._recurrence.flow, self._graph, {}
        operators = [operator for operator, _ in walk(graph)]
        conditions = [each.inputs[0] for each in operators if isinstance(each, Branch)]
        starts = [each.inputs[1] for each in operators if isinstance(each, Loop)]
        steering, starting = flow.before(conditions), flow.before(starts)
        for name in self._names:
            dtype, values = graph.ports[name].dtype, list[Any]()
            if dtype == np.bool_ and (name in steering or name in starting):
                values = [True, False]
            elif dtype is not None and dtype.kind in "iu" and name in steering:
                tests = flow.arithmetic(flow.after([name]), lambda edge: edge.result in steering)
                operands = (n for e in tests if e.nature is Nature.JUMP for n in e.operator.inputs)
                sources = (n for n in flow.before(operands) if n in graph.constants)
                marks = (graph.constants[each]() for each in sources)
                values = [
                    int(each.item()) for each in marks if each.size == 1 and abs(each) < 2**31
                ]
                values = [n for mark in values for n in (mark, mark // 2, mark + 1, mark - 1)]
            if values:
                choices[name] = list(dict.fromkeys(values))
        settings = islice(product(*choices.values()), _MOST_SETTINGS)
        found = [dict(zip(choices, map(np.array, values), strict=True)) for values in settings]
        return [{}, *found] if self._seen and choices else found

    def _running(
        self, setting: Arrays, least: bool, problems: list[str]
    ) -> Iterator[tuple[_Form, Evaluation]]:
        """The forms that suit the model. `problems` gets what is wrong with the others."""
        for form in self._forms(setting, least):
            try:
                yield form, self._tried(form)
            except Unsuited as problem:
                problems.append(str(problem))

    def _forms(self, setting: Arrays, least: bool) -> Iterator[_Form]:
        ports, flags = self._graph.ports, self._flags
        real = {n: a for n, a in self._seen.items() if n not in self._pairs.values()}
        sizes = [(1, 1)] if least else list(product(_ROWS, _WIDTHS))
        choices = [shapes_of(self._axes, flags.batch_size or r, self._width or w) for r, w in sizes]
        if real and not (least or flags.batch_size or self._width):
            choices.insert(0, {name: real[name].shape for name in self._names})
        for shapes in {tuple(each.values()): each for each in choices}.values():
            fixed = {
                name: array
                for name, array in real.items()
                if name not in shapes or (array.shape == shapes[name] and not is_float(array.dtype))
            }
            fixed |= {n: np.full(shapes[n], a).astype(ports[n].dtype) for n, a in setting.items()}
            drawn = {name: shape for name, shape in shapes.items() if name not in fixed}
            floats = [name for name in drawn if is_float(ports[name].dtype)]
            lengths = sorted({size for name in floats for size in drawn[name]}, reverse=True)
            counts = (
                (self._width or _COUNTS[0], *lengths, *_COUNTS) if drawn.keys() - floats else [1]
            )
            yield from (_Form(drawn, fixed, count) for count in dict.fromkeys(counts))

    def _frame(self, form: _Form, number: int, level: float = 1.0) -> Arrays:
        """The first has the largest integers, so that the others run if it does."""
        random, frame = np.random.default_rng([self._flags.seed, number]), dict(form.fixed)
        for name, shape in form.shapes.items():
            dtype = self._graph.ports[name].dtype
            if 8 * math.prod(shape) * (self._frames + 100) > memory_limit():
                raise TooLarge(
                    f"an input of shape {shape} is too large for this computer's memory; "
                    "lower --sequence-size, --frame-size or --batch-size"
                )
            values: Array
            if is_float(dtype):
                values = form.level * level * random.uniform(form.lowest, 1, shape)
            elif dtype == np.bool_:
                values = random.random(shape) < (0.5 if number else 1)
            else:
                values = random.integers(
                    form.most // 2 if number else form.most, form.most + 1, shape
                )
            with np.errstate(over="ignore"):
                frame[name] = np.asarray(values).astype(dtype)
        return frame

    def _start(self, frame: Arrays) -> Arrays:
        try:
            return first_states(self._graph, self._pairs, frame)
        except BadInput:  # the file gives one no shape
            if not self._seen:
                raise Unsuited("the file gives a state no shape") from None
            return {name: self._seen[name] for name in self._pairs.values()}

    def _tried(self, form: _Form, blend: float = 0) -> Evaluation:
        """The first frame, with a share of the second one's floats."""
        frame, other = self._frame(form, 0), self._frame(form, 1, blend)
        frame |= {n: frame[n] + other[n] for n in form.shapes if is_float(frame[n].dtype)}
        start = self._start(frame)
        evaluation = self._exact(frame | start)
        for output, name in self._pairs.items():
            value = evaluation.values.get(output)
            if isinstance(value, Value) and np.ndim(value.exact) != start[name].ndim:
                raise Unsuited(f"{output} has shape {value.exact.shape}, and cannot feed {name}")
        return evaluation

    def _states(self, form: _Form, blend: float = 0) -> list[Array]:
        values = self._tried(form, blend).values
        states = (values.get(state.new) for state in self._recurrence.states)
        return [each.exact for each in states if isinstance(each, Value) and each.type]

    def _livened(self, form: _Form, others: Iterator[_Form]) -> _Form:
        """A form whose inputs neither saturate the states nor get lost, at the level nearest 1.

        A model may accept frames of a width that it was not trained on, and be saturated by those.
        """
        if not all(np.isfinite(state).all() for state in self._states(form)):
            form = form._replace(lowest=0.01)  # it may take their root or logarithm
        scores = {1.0: self._liveliness(form)}
        if scores[1.0] >= _LIVELY:
            return form
        cheap = not (self._seen or any(state.loop for state in self._recurrence.states))
        wider = (each._replace(lowest=form.lowest) for each in others if each.shapes != form.shapes)
        for other in islice(wider, _MOST_WIDTHS if cheap else 0):
            if self._liveliness(other) >= _LIVELY:
                return other
        for level in _LEVELS:
            scores[level] = self._liveliness(form._replace(level=level))
        best = max(scores.values())
        return form._replace(level=next(each for each in scores if scores[each] >= best / 2))

    def _liveliness(self, form: _Form) -> float:
        """The geometric mean, over the states, of how far another frame moves one."""
        try:
            pairs = zip(self._states(form), self._states(form, 0.5), strict=False)
            with np.errstate(all="ignore"):
                moved = [_moved(*pair) for pair in pairs]
        except Unsuited:
            return 0.0
        return float(np.exp(np.log(np.maximum(moved, 1e-9)).mean())) if moved else 1.0

    def _recording(self, form: _Form) -> Recording:
        quarters = (
            len(_BY_QUARTER) * at // max(self._frames, _CALLS) for at in range(self._frames)
        )
        frames = [self._frame(form, at, _BY_QUARTER[q]) for at, q in enumerate(quarters)]
        return Recording(frames, self._start(frames[0]), self._pairs)


def _moved(before: Array, after: Array) -> float:
    """By the median, since a saturated unit may still flip. Only what the frame has reached
    counts, which in a cache is a small part.
    """
    reached = (before != 0) | (after != 0) if before.shape == after.shape else np.array(False)
    if not (reached.any() and np.isfinite(before + after).all()):
        return 0.0
    size = max(1.0, float(np.abs(before[reached]).mean()))
    return float(np.median(np.abs(after - before)[reached])) / size
