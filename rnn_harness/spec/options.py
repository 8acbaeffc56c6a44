"""How an option is declared: as a field of a dataclass, made by `option`.

Its flag, its help, its validation, its place in a repeat command and in a dump, the suite's cases,
shrinking and the first guesses of a diagnosis all follow from that one line.
"""

import enum
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, fields
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from .errors import BadInput
from .values import ValueType, spell, suggestion

if TYPE_CHECKING:
    from .case import Case

Idle = Callable[["Case"], str]  # says why an option has no effect in a case, if it has none


class Effect(enum.Enum):
    """What an option of a layer bears on, and so who has to know about it."""

    SIZE = enum.auto()
    EQUATIONS = enum.auto()  # the reference, and every kernel
    TENSORS = enum.auto()  # which ones come and go, and in what form: every kernel
    PRECISION = enum.auto()  # the budget: it declares what a kernel does
    DATA = enum.auto()  # the data sets alone


class Option(NamedTuple):
    name: str  # of its flag
    type: ValueType
    help: str
    effect: Effect | None = None
    of: str = "every"  # the cells that have it; see CellSpec.option_groups
    default: Any = None
    repeatable: bool = False  # the value is a tuple, with one item for each use of the flag
    idle: Idle = lambda case: ""
    rivals: tuple[Any, ...] | None = None  # values that a kernel may use instead; by default, all
    tried: Mapping[str, Any] = {}  # generated cases' values, or functions of (cell, steps, rows)
    tried_with: Mapping[str, Any] = {}  # the settings without which the tried values do nothing
    noun: str = ""  # what a size counts
    hides: bool = False  # a case with a tried value reveals few other faults
    bypasses: bool = False  # with a tried value, a kernel takes another path, or a simpler one
    instead_of: str = ""  # the field of an option that excludes it, so that they are one factor
    multiple_of: str = ""  # for a size: the field that divides it, and that it equals by default
    plain: Any = None  # its value in the simplest case, if that is not the default
    lenient: bool = False  # a Layer of another built-in cell accepts it too
    opt_in: bool = False  # kernels may predate it, so a suite has it only on request
    declares: bool = False  # it states a kernel's convention, which suites and shrinking keep
    stored_as: str = ""  # its field, if the flag has another name

    @property
    def field(self) -> str:
        return self.stored_as or self.name.replace("-", "_")

    @property
    def described(self) -> str:
        default = f" Default {spell(self.default)}." if self.default else ""
        return (self.help + default + (" Repeatable." if self.repeatable else "")).strip()

    def check(self, value: Any) -> None:
        if value is self.default:
            return
        for item in value if self.repeatable else [value]:
            if not self.type.allows(item):
                raise self.refusal(item)

    def refusal(self, value: Any) -> BadInput:
        hint = suggestion(value, self.type.spellings)
        return BadInput(f"--{self.name} must be {self.type.expected}, not {value!r}{hint}")

    def words(self, value: Any) -> list[str]:
        """How to give it this value on a command line."""
        flag = f"--{self.name}"
        if not self.type.metavar:
            return [flag] if value else [f"{flag}=false"]
        items = value if self.repeatable else [value]
        return [word for item in items for word in (flag, spell(item))]


def option(
    default: Any, type: ValueType, help: str, *traits: Any, name: str = "", **more: Any
) -> Any:
    """A dataclass field that declares an option. Its flag has its name, unless `name` is given."""
    declared = Option(name, type, help, *traits)._replace(default=default, **more)
    return field(default=default, metadata={"option": declared})


@cache
def options_of(record: type) -> tuple[Option, ...]:
    declared = ((f.name, f.metadata["option"]) for f in fields(record) if f.metadata)
    return tuple(
        o._replace(name=o.name or name.replace("_", "-"), stored_as=name) for name, o in declared
    )


def among(options: Iterable[Option], given: Mapping[str, Any]) -> dict[str, Any]:
    return {each.field: given[each.field] for each in options if each.field in given}


def flag_of(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def when(test: Callable[["Case"], bool], reason: str) -> Idle:
    return lambda case: reason if test(case) else ""


FORWARD_ONLY = when(lambda case: case.layer.phase == "fwd", "there is no backward pass")
NO_WEIGHT_UPDATE = when(
    lambda case: case.layer.phase in ("fwd", "bwd"), "this phase has no weight gradients"
)
NO_DATA = when(lambda case: case.runs_nothing, "nothing runs")
NO_BUDGET = when(lambda case: case.runs_nothing or case.by_tolerance, "no budget is computed")
