"""Checks what a user wrote down. Each complaint is one line, and says where to look."""

import inspect
import math
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from ...reference.stepwise.network import Equations, free_running
from ...reference.tape import tape
from ...reference.tape.carried_states import can_scan
from ...reference.tape.nodes import REARRANGEMENTS, Node, Shape, ancestry
from ...reference.tape.overrides import POSITION
from ...reference.tape.tracing import UnsupportedOperation, traced
from ..cells.declaration import Slot
from ..errors import BadInput
from ..tensors import Array, Name, Role
from . import public
from .outline import AXIS, Outline, Shapes, X, size_of

_TRIAL_SIZES = (11, 13), (96, 96)  # I and O; the second pair splits into heads
_TRIAL_ROWS = 5
_MOST_TRIAL_ELEMENTS = 2**24  # nothing has checked yet that the host has room for more
# Among a kernel's inputs, in a dump, as np.savez's own arguments, and on the tape.
_TAKEN = ("lengths", "offsets", "layer", "format", "data_set", "checksums", "file", "allow_pickle")
_NOT_THE_USERS = ("rnn_harness", "numpy", "importlib")


def described(problem: BaseException) -> str:
    """An exception on one line, with the innermost line of the user's code that it passed."""
    lines = [
        f"{frame.f_code.co_filename}, line {line}: "
        for frame, line in traceback.walk_tb(problem.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _NOT_THE_USERS
    ]
    text = " ".join(str(problem).split())
    if isinstance(problem, UnsupportedOperation):
        text += "; docs/guide/cell.md lists what it can use"
    elif not isinstance(problem, BadInput):
        text = f"{type(problem).__name__}: {text}"
    return "".join(lines[-1:]) + text


class Vetting:
    """Checks one cell. A step need not run at all sizes, so it is traced at each layer's."""

    def __init__(self, cell: public.Cell, name: str) -> None:
        self._cell, self._traced = cell, False
        with self._located():
            self.outline = _outline(cell, name)
        (output,) = self.outline.output
        self.step = tape.Step(_guarded(cell, self.outline), tuple(self.outline.states), output)
        self.trace, self.check_rows = cache(self._trace), cache(self._check_rows)
        for sizes in _TRIAL_SIZES:  # a suite asks for the weights before it has a layer
            with suppress(BadInput):  # if it is no matter of size, it comes up again
                self.trace(*sizes)
                break

    @contextmanager
    def _located(self) -> Iterator[None]:
        try:
            yield
        except _Flaw as flaw:
            raise BadInput(f"{self._cell._where}: {flaw}") from None

    def _trace(self, inputs: int, units: int) -> tape.Tape:
        """The first tape also completes the outline."""
        sizes, step, outline = {"I": inputs, "O": units}, self.step, self.outline
        with self._located():
            whole = _tried(step, outline, sizes)
            for absent in outline.optional:
                _tried(step, outline, sizes, absent)
            used = ancestry(whole.named[each] for each in (*step.states, step.output))
            for each, node in (whole.sequences | whole.parameters).items():
                if node not in used:
                    raise _Flaw(f"{each} has no bearing on the step's results; use it or drop it")
            if not self._traced:
                if _TRIAL_ROWS * sum(math.prod(node.shape) for node in used) < _MOST_TRIAL_ELEMENTS:
                    _check_against_plain_arrays(self._cell, outline, whole, _TRIAL_ROWS)
                scans, self._traced = can_scan(whole.carries.values()), True
                self.outline = outline._replace(fan_ins=_fan_ins(used), scans=scans)
        return whole

    def _check_rows(self, inputs: int, units: int, rows: int) -> None:
        with self._located():
            _check_against_plain_arrays(self._cell, self.outline, self.trace(inputs, units), rows)


class _Flaw(Exception):
    """A mistake in a cell's declaration."""


def _outline(cell: public.Cell, name: str) -> Outline:
    shapes = {kind: _shapes(kind, given) for kind, given in cell._shapes.items()}
    states, parameters, inputs = shapes["states"], shapes["parameters"], shapes["inputs"]
    if not states:
        raise _Flaw("a cell needs a state, such as states={'h': 'O'}")
    if X in inputs:
        raise _Flaw(f"every cell has {X}, of shape I; list only further inputs")
    output = shapes["output"] or dict([next(iter(states.items()))])
    (stem, axes), *others = output.items()
    if others or len(axes) > 1 or states.get(stem, axes) != axes:
        raise _Flaw(
            "the output must be one value with one axis, such as output={'y': 'O'}; "
            "by default it is the first state"
        )
    sequences = {X: ("I",), **inputs}
    arguments = [*sequences, *states, *parameters]
    outline = Outline(name, sequences, parameters, states, output, _ranges(cell, arguments), ())
    _check_names(outline)
    try:
        signature = inspect.signature(cell._step)
        signature.bind(**dict.fromkeys(arguments))
    except (TypeError, ValueError) as problem:
        raise _Flaw(f"the step must take {', '.join(arguments)}: {problem}") from None
    defaults = (n for n, each in signature.parameters.items() if each.default is not each.empty)
    return outline._replace(optional=tuple(n for n in defaults if n in parameters))


def _shapes(kind: str, given: object) -> Shapes:
    if not isinstance(given, Mapping):
        raise _Flaw(f"{kind} must be a dict of names and shapes, such as {{'h': 'O'}}")
    shapes = {}
    for name, shape in given.items():
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)):
            raise _Flaw(f"{name!r} cannot name a tensor; use letters, digits and underscores")
        shapes[name] = tuple(re.sub(r" *([,*+]) *", r"\1", str(shape).strip()).split(","))
        if not all(map(AXIS.fullmatch, shapes[name])):
            raise _Flaw(
                f"{name} has the shape {shape!r}; write its axes in one string, with I, O, "
                "whole numbers, * and +, such as 'I, 4*O'"
            )
    return shapes


def _ranges(cell: public.Cell, names: list[str]) -> dict[str, tuple[float, float]]:
    if not isinstance(cell._ranges, Mapping):
        raise _Flaw("ranges must be a dict, such as {'gain': (0.5, 1.5)}")
    for name, ends in cell._ranges.items():
        if name not in names:
            raise _Flaw(f"ranges has {name!r}, which is none of {', '.join(names)}")
        numbers = isinstance(ends, tuple | list) and all(isinstance(end, Real) for end in ends)
        if not (numbers and len(ends) == 2 and -math.inf < ends[0] <= ends[1] < math.inf):
            raise _Flaw(f"the range of {name} must be (least, greatest), not {ends!r}")
    return {name: (float(low), float(high)) for name, (low, high) in cell._ranges.items()}


def _meanings(outline: Outline) -> Iterator[tuple[str, str]]:
    """Every name that the cell gives rise to, and what it stands for."""
    yield from ((name, "a name that the harness uses") for name in (*_TAKEN, POSITION))
    yield "dy", "the gradient of the output"
    for noun, shapes, roles in (
        ("input", outline.sequences, [Role.SEQUENCE]),
        ("state", outline.states, [Role.INITIAL, Role.FINAL]),
        ("parameter", outline.parameters, [Role.PARAMETER]),
    ):
        for stem in shapes:
            yield stem, f"the {noun} {stem}"
            for role in roles:
                if (name := role.stem(Slot(stem, ()))) != stem:
                    yield name, f"the {role.name.lower()} value of {stem}"
                yield role.stem(Slot(stem, ()), True), f"the gradient of {name}"
    for stem in outline.states:
        yield from ((f"{stem}_{when}", f"the earlier {stem}") for when in ("before", "initial"))
    yield from ((stem, "the output") for stem in outline.output if stem not in outline.states)


def _check_names(outline: Outline) -> None:
    meanings: dict[str, str] = {}
    for name, meaning in _meanings(outline):
        if name in meanings:
            raise _Flaw(f"{name} would be both {meanings[name]} and {meaning}; rename one")
        if Name.parse(name).stem != name or name.startswith("ref_"):
            raise _Flaw(f"{name} is spelt like a level, a direction or a reference; rename it")
        meanings[name] = meaning


def _called(cell: public.Cell, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    with redirect_stdout(sys.stderr), np.errstate(all="ignore"):  # stdout may be for a report
        return cell._step(**arguments)


def _guarded(cell: public.Cell, outline: Outline) -> Callable[..., Mapping[str, Any]]:
    """The step, with a BadInput for whatever goes wrong in it."""
    results = (*outline.states, *outline.output)
    taken = dict(_meanings(outline)).keys() - {*results, *_TAKEN}

    def step(**arguments: Any) -> Mapping[str, Any]:
        def flaw(text: str) -> BadInput:
            return BadInput(f"{cell._where}: the step {text}")

        try:
            returned = _called(cell, arguments)
        except (Exception, SystemExit) as problem:
            shapes = ", ".join(f"{name} {value.shape}" for name, value in arguments.items())
            context = f" (the step was given {shapes})" if isinstance(problem, ValueError) else ""
            raise BadInput(described(problem) + context) from None
        if not isinstance(returned, Mapping):
            raise flaw(f"must return a dict, such as {{{results[0]!r}: {results[0]}}}")
        values = {}
        for name, value in returned.items():
            if name in taken:
                raise flaw(f"returns {name}, which names another tensor; rename it")
            try:
                values[str(name)] = traced(value)
            except (TypeError, ValueError):
                raise flaw(f"returns a {type(value).__name__} as {name}, not an array") from None
        for name in results:
            if name not in values or values[name].node.static:
                raise flaw(f"must return {name}, with a value for each row")
            if 0 in values[name].shape:
                raise flaw(f"returns an empty {name}, of shape {values[name].shape}")
            if name in arguments and (new := values[name].shape) != (old := arguments[name].shape):
                declared = ", ".join(outline.states[name])
                raise flaw(f"turns {name}, declared as {declared!r}, from {old} into {new}")
        return {name: value for name, value in values.items() if 0 not in value.shape}

    return step


def _tried(
    step: tape.Step, outline: Outline, sizes: Mapping[str, int], absent: str = ""
) -> tape.Tape:
    def sized(shapes: Shapes) -> tuple[tuple[str, Shape], ...]:
        present = ((name, axes) for name, axes in shapes.items() if name != absent)
        return tuple((name, tuple(size_of(a, sizes) for a in axes)) for name, axes in present)

    groups = outline.sequences, outline.states, outline.parameters
    found = tape.tape_of(step, tape.Signature(*map(sized, groups)))
    ((name, shape),) = sized(outline.output)
    if (actual := found.named[name].shape) != shape:
        raise _Flaw(
            f"{name} is declared as {outline.output[name][0]!r}, but with I = {sizes['I']} and "
            f"O = {sizes['O']} the step gives each row the shape {actual}"
        )
    return found


def _check_against_plain_arrays(
    cell: public.Cell, outline: Outline, recorded: tape.Tape, rows: int
) -> None:
    """Refuses a step that the tape misrepresents: one row hides `len(h)`, or a random mask."""
    step, random = recorded.cell, np.random.default_rng(0)
    states = {name: carry.before for name, carry in recorded.carries.items()}
    drawn = {
        name: random.uniform(
            *outline.ranges.get(name, (-1, 1)), node.shape if node.static else (rows, *node.shape)
        )
        for name, node in (recorded.sequences | states | recorded.parameters).items()
    }
    try:
        plain = _called(cell, drawn)
    except (Exception, SystemExit) as problem:
        raise BadInput(f"{described(problem)} (on plain arrays of {rows} rows)") from None

    inputs = {name: drawn[name] for name in outline.parameters}
    inputs |= {name: drawn[name][None] for name in outline.sequences}
    inputs |= {Role.INITIAL.stem(Slot(name, ())): drawn[name] for name in states}
    shapes = tuple(node.shape for node in states.values())
    equations = Equations(step, "fwd", shapes, tuple(outline.parameters), tuple(outline.sequences))
    results = free_running(equations, inputs)
    taped = {name: results[Role.FINAL.stem(Slot(name, ()))] for name in states}
    for name, value in (taped | {step.output: results[step.output][0]}).items():
        if np.shape(plain.get(name, ())) != value.shape or not _agree(plain[name], value):
            raise _Flaw(
                f"the step gives another {name} on plain arrays of {rows} rows; it must "
                "not depend on the number of rows, as len(x) does, on chance, or on earlier calls"
            )


def _agree(a: Array, b: Array) -> bool:
    finite = np.isfinite(a) & np.isfinite(b)
    return bool(np.allclose(a[finite], b[finite], rtol=1e-6, atol=1e-9))


def _fan_ins(used: list[Node]) -> dict[str, int]:
    """The axis that each weight's product sums over. A vector that only scales is no weight."""
    # For each node, the ways in which matrices use it: transposed or not, and bare or not.
    uses = {node: {(False, True)} if node.op == "matrix" else set() for node in used}
    found = {}
    for node in reversed(used):
        for turned, bare in sorted(uses[node], reverse=True):
            if node.op == "given" and (len(node.shape) > 1 or bare):
                found[node.detail] = -1 if turned or len(node.shape) == 1 else -2
            bare &= node.op in ("matrix", "named", *REARRANGEMENTS)
            for operand in node.operands:
                uses[operand].add((turned != (node.op == "transpose"), bare))
    return found
