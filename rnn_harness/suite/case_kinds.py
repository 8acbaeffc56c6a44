"""The two kinds of case, a layer's and a function's, and the one way to ask either anything."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, cast

from ..checking.check import Outcome
from ..spec.findings import Finding, Findings
from ..spec.function_case import OWN_TYPES, AnyCase
from . import function_case, layer_case
from .layer_case import Symptom, Trait


class CaseKind(Protocol):
    """A module that knows one kind of case. layer_case says what each function does."""

    def check(self, case: Any, kernel: Any, diagnose: bool) -> Outcome: ...
    def symptom_of(self, found: Findings) -> Symptom: ...
    def may_show_as(
        self, symptom: Symptom, case: Any, seen: Symptom, gradients: bool = True
    ) -> bool: ...
    def traits_of(self, case: Any, with_form: bool = False) -> list[Trait]: ...
    def suspects(self, case: Any) -> frozenset[Trait]: ...
    def needs_of(self, shrunk: Any, original: Any) -> list[Finding]: ...
    def activations_of(self, case: Any) -> tuple[str, ...]: ...
    def code_path_of(self, case: Any) -> tuple[Any, ...]: ...
    def on_code_path(self, case: Any, of: Any) -> AnyCase | None: ...
    def sizes_of(self, case: Any) -> dict[str, int]: ...
    def larger_sizes(self, case: Any, than: Any) -> set[str]: ...
    def noun_of(self, case: Any, size: str) -> str: ...
    def changed(self, case: Any, **changes: Any) -> AnyCase | None: ...
    def resized(self, case: Any, size: str, value: int) -> Iterator[AnyCase | None]: ...
    def simpler(self, case: Any) -> Iterator[AnyCase | None]: ...


def kind_of(case: AnyCase) -> CaseKind:
    return function_case if case.layer is None else layer_case


def with_earlier_calls(case: Any, after: Iterable[AnyCase]) -> AnyCase:
    """They have to be of the case's own kind."""
    return cast(AnyCase, replace(case, after=tuple(after)))


class Labels(NamedTuple):
    """What a case is filtered and counted by."""

    cell: str
    data_type: str
    phase: str


def labels_of(case: AnyCase) -> Labels:
    if case.layer is None:
        return Labels(case.group, case.data_type or OWN_TYPES, case.phase)
    return Labels(case.layer.cell, case.layer.data_type, case.layer.phase)
