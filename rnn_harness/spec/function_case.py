"""A case of a function that has its own reference: what `args` is given, and what is done to the
arguments that it returns. It holds only names and numbers, so it needs no PyTorch."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

from .case import Case, KernelOptions
from .command import PROGRAM
from .declarations import Declarations
from .errors import BadInput
from .findings import Finding
from .layer import MAX_SIZE, Layer
from .options import option, options_of
from .values import ValueType, choice, integer, real, text

COMMAND = "function"
PHASES = ("all", "fwd")
LAYOUTS = ("strided", "pitched", "transposed", "permuted", "offset", "broadcast")
INCOMING = "incoming-gradients"  # for --layout, as if they were one argument
OWN_TYPES = "own"  # in place of a type's name, if `args` is not given one
CALLS = ("after", "then")  # the fields that hold further calls
_TYPE = next(each.type for each in options_of(Layer) if each.field == "data_type")


@dataclass(frozen=True, slots=True)
class Setting:
    name: str
    value: Any

    def __str__(self) -> str:
        return f"{self.name}={self.value}"


def _setting(word: str, value: ValueType) -> ValueType:
    def parse(text: str) -> Setting:
        name, _, rest = text.rpartition("=")
        return Setting(name, value.parse(rest))

    expected = f"NAME={word}, where {word} is {value.expected}"
    return ValueType(f"NAME={word}", expected, parse, lambda s: s.name and value.allows(s.value))


class Functions(NamedTuple):
    kernel: Any
    reference: Any
    args: Any  # a function of sizes, or the arguments themselves


@dataclass(frozen=True, slots=True)
class FunctionOptions(KernelOptions):
    """The names under which another process finds the `Functions`."""

    # fmt: off
    reference: str | None = option(None, text("SPEC"), "Judge --kernel against this plain PyTorch "
        "function or module, which has the same signature.")
    args: str | None = option(None, text("SPEC"), "The function that makes their arguments. Each "
        "of its parameters with an integer default is a size, and `dtype` takes the type.")
    # fmt: on


@dataclass(frozen=True, slots=True)
class FunctionCase:
    # fmt: off
    size: tuple[Setting, ...] = option((), _setting("N", integer(-MAX_SIZE, 2**63)),
        "Give --args this size, in place of its default.", repeatable=True)
    data_type: str | None = option(None, _TYPE, "Give --args this dtype, in place of its default.")
    phase: str = option("all", choice(PHASES), "all adds the gradients to fwd.")
    layout: tuple[Setting, ...] = option((), _setting("WAY", choice(LAYOUTS)), "Lay out an "
        f"argument, or the {INCOMING}, in this way: {', '.join(LAYOUTS)}.", repeatable=True)
    scale: tuple[Setting, ...] = option((), _setting("X", real()), "Multiply an argument by X.",
        repeatable=True)
    seed: int = option(0, integer(0, 2**32 - 1), "Of PyTorch's generator, for --args. Default 0.")
    declared: Declarations = field(default_factory=Declarations)
    user: FunctionOptions = FunctionOptions()
    after: "tuple[FunctionCase, ...]" = ()  # calls to make first, and not to judge
    then: "tuple[FunctionCase, ...]" = ()  # and before the results are read and differentiated
    # Within a suite. The first four are as in a Case.
    name: str = field(default="", compare=False)
    spare_seeds: int = field(default=0, compare=False)
    generated: bool = field(default=False, compare=False)
    tentative: bool = field(default=False, compare=False)
    # Sizes that stand in if the kernel declines these, provided that they take no more work.
    stand_in: tuple[tuple[Setting, ...], float] | None = field(default=None, compare=False)
    functions: Functions | None = field(default=None, compare=False, repr=False)  # for the API
    # fmt: on

    layer: ClassVar[None] = None
    group: ClassVar[str] = COMMAND

    def __str__(self) -> str:
        return self.name or repr(self)

    def __post_init__(self) -> None:
        for each in options_of(FunctionCase):
            each.check(getattr(self, each.field))
        if not self.user.timeout > 0:
            raise BadInput(f"--timeout must be above 0, not {self.user.timeout}")
        for flag in ("size", "layout", "scale"):
            names = [each.name for each in getattr(self, flag)]
            for name in (name for name in names if names.count(name) > 1):
                raise BadInput(f"--{flag} has two values for {name}; keep one")

    @property
    def sizes(self) -> dict[str, int]:
        return {each.name: each.value for each in self.size}

    @property
    def incoming_layout(self) -> str | None:
        return next((each.value for each in self.layout if each.name == INCOMING), None)

    @property
    def attempts(self) -> "list[FunctionCase]":
        """This case, then copies with further seeds, to try while the verdict stays open."""
        return [replace(self, seed=(self.seed + n) % 2**32) for n in range(self.spare_seeds + 1)]

    @property
    def heading(self) -> Finding:
        sizes = " ".join(map(str, self.size))
        parts = [*filter(None, (sizes, self.data_type)), f"phase {self.phase}"]
        parts += [f"{each.name} {each.value}" for each in self.layout]
        parts += [f"{each.name} times {each.value:g}" for each in self.scale]
        user = self.user
        return Finding("function-case", parts=parts, kernel=user.kernel, reference=user.reference)

    @property
    def words(self) -> list[str]:
        """The flags that describe it, but for those that name its functions."""
        words = _words(self) + _words(self.declared)
        for flag in CALLS:
            for call in getattr(self, flag):
                words += [f"--{flag}", shlex.join(_words(call))]
        return words

    @property
    def command(self) -> str:
        """Empty if one of the functions has no name by which a command could find it."""
        if not (self.user.kernel and self.user.reference and self.user.args):
            return ""
        return shlex.join([PROGRAM, COMMAND, *_words(self.user), *self.words])


AnyCase = Case | FunctionCase


def settings(values: Mapping[str, Any]) -> tuple[Setting, ...]:
    return tuple(Setting(*item) for item in values.items())


def _words(record: Any) -> list[str]:
    words = []
    for each in options_of(record.__class__):
        if (value := getattr(record, each.field)) != each.default or each.field == "seed":
            words += each.words(value)
    return words
