"""Gathers, for each node, the operands of the calls on which it is to be judged."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..spec.errors import BadInput
from ..spec.findings import Finding
from ..spec.tensors import Arrays
from .capture import capture, closed_owner
from .drawing import NotDrawn, Wishes, draw
from .folding import constants_of
from .reading import ModelFile, brief
from .running import CannotOpen, CannotRun
from .sites import OPERATORS, Site

# What reading a node raises when its operands or attributes break the operator's definition.
MALFORMED = (LookupError, ValueError, TypeError, AttributeError, ArithmeticError)


@dataclass
class Subject:
    site: Site
    data: str  # drawn or real
    constants: Arrays = field(default_factory=dict)
    calls: list[Arrays] = field(default_factory=list)  # the other operands
    warnings: list[Finding] = field(default_factory=list)
    obstacle: Finding | None = None  # why it cannot be judged


def with_drawn_inputs(file: ModelFile, site: Site, wishes: Wishes) -> Subject:
    subject = _with_constants(file, Subject(site, "drawn"), {})
    try:
        if not subject.obstacle:
            operands, subject.warnings = draw(site, subject.constants, wishes)
            subject.calls = [operands]
    except NotDrawn as problem:
        subject.obstacle = problem.finding
    except NotImplementedError as problem:
        subject.obstacle = Finding("inexpressible", str(problem))
    except BadInput:
        raise
    except MALFORMED as problem:
        subject.obstacle = Finding("malformed", brief(problem))
    return subject


def with_real_inputs(file: ModelFile, sites: Sequence[Site], feeds: Arrays) -> list[Subject]:
    subjects = [_with_constants(file, Subject(site, "real"), feeds) for site in sites]
    for subject in subjects:
        if not subject.obstacle and (owner := closed_owner(subject.site)):
            subject.obstacle = Finding("shut-in", owner)
    if ready := [subject for subject in subjects if not subject.obstacle]:
        constants = {subject.site.name: subject.constants for subject in ready}
        try:
            calls = capture(file, [subject.site for subject in ready], constants, feeds)
        except CannotOpen as problem:
            raise BadInput(
                f"--inputs needs the model to run, and no runtime here opens it: {problem}; drop "
                "--inputs to draw each node's own"
            ) from None
        except CannotRun as problem:
            raise BadInput(
                f"the model does not run on these --inputs: {problem}; mend them, or drop "
                "--inputs to draw each node's own"
            ) from None
        for subject in ready:
            subject.calls = calls[subject.site.name]
            subject.obstacle = None if subject.calls else Finding("not-reached")
    return subjects


def _with_constants(file: ModelFile, subject: Subject, feeds: Arrays) -> Subject:
    node = subject.site.node
    if node.op_type not in OPERATORS:
        subject.obstacle = Finding(
            "inexpressible", f"no layer expresses the {node.op_type} operator"
        )
        return subject
    try:
        subject.constants = constants_of(file, subject.site, feeds)
    except CannotRun as problem:
        subject.obstacle = Finding("not-folded", str(problem))
    except MALFORMED as problem:
        subject.obstacle = Finding("malformed", brief(problem))
    return subject
