"""Gathers, for each node, the operands of the calls on which it is to be judged."""

from collections.abc import Sequence
from dataclasses import replace

from ...data.datasets import to_data_type
from ...spec.findings import Finding
from ...spec.tensors import Arrays
from ..graph.structure import is_float
from ..obstacles import Obstacle, reading_a_node
from ..recording import Recording
from ..subject import DrawingFlags
from .call_to_layer import OnnxSubject
from .capture import capture, closed_owner
from .folding import constants_of
from .random_operands import draw
from .reading import ModelFile
from .running import CannotRun
from .sites import OPERATORS, QUANTISED, Site
from .validity import blame_for


def with_constants(file: ModelFile, site: Site, feeds: Arrays) -> OnnxSubject:
    operator, inside = site.node.op_type, tuple(owner.op_type for owner in site.owners)
    cell = OPERATORS.get(operator, "rnn")
    subject = OnnxSubject(
        name=site.name, operator=operator, inside=inside, cell=cell, model=file.model, site=site
    )
    try:
        with reading_a_node():
            if operator not in OPERATORS:
                raise NotImplementedError(f"no layer expresses the {operator} operator")
            subject.constants = constants_of(file, site, feeds)
    except CannotRun as problem:
        subject.obstacle = Finding("not-folded", str(problem))
    except Obstacle as problem:
        subject.obstacle = problem.finding
    return subject


def with_drawn_calls(subject: OnnxSubject, flags: DrawingFlags) -> OnnxSubject:
    """A new subject, so that the arrays last only while their node is judged."""
    if subject.obstacle:
        return subject
    seen = max(subject.real, key=lambda call: sum(a.size for a in call.values()), default={})
    try:
        with reading_a_node():
            drawn, warnings = draw(subject.site, subject.constants, flags, seen)
    except Obstacle as problem:
        return replace(subject, obstacle=problem.finding)
    return replace(subject, drawn=drawn, warnings=subject.warnings + warnings)


def in_type(subject: OnnxSubject, data_type: str | None) -> OnnxSubject:
    """With operands that the declared type holds, since a runtime may round any or none."""
    if data_type in (None, "float") or subject.operator == QUANTISED:
        return subject

    def rounded(arrays: Arrays) -> Arrays:
        floats = {
            n: a for n, a in arrays.items() if is_float(a.dtype) and a.dtype.name != "bfloat16"
        }
        return arrays | {
            n: to_data_type(a, str(data_type)).astype(a.dtype) for n, a in floats.items()
        }

    real, drawn = (list(map(rounded, calls)) for calls in (subject.real, subject.drawn))
    return replace(subject, constants=rounded(subject.constants), real=real, drawn=drawn)


def with_real_calls(file: ModelFile, sites: Sequence[Site], real: Recording) -> list[OnnxSubject]:
    feeds = real.first
    subjects, ready = [with_constants(file, site, feeds) for site in sites], []
    for subject in (each for each in subjects if not each.obstacle):
        if owner := closed_owner(subject.site):
            subject.warnings.append(Finding("shut-in", owner))
        else:
            ready.append(subject)
    if not ready:
        return subjects
    constants = {subject.site.name: subject.constants for subject in ready}
    try:
        calls = capture(file, [subject.site for subject in ready], constants, real)
    except CannotRun as problem:
        raise blame_for(problem, file.model) from None
    for subject in ready:
        subject.real = calls[subject.site.name]
        if not subject.real:
            subject.warnings.append(Finding("not-reached"))
    return subjects
