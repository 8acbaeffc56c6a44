"""What a run finds, as records. reports/sentences.py puts each kind into words."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

if TYPE_CHECKING:
    from .case import Case

# fmt: off
Doubt = Literal[  # about one tensor
    "overflow", "overflow-from", "vanished", "wide-budget", "unreplayed",
]
Breach = Literal[  # of the rules of a call
    "raised", "exited", "killed", "timeout", "not-a-dict", "not-an-array", "changed-input",
    "missing-outputs", "wrong-shape", "wrong-type", "bad-file", "masked",
]
Reason = Literal[  # why a run is not a pass, where the tensors do not say
    "unsupported", "not-loaded", "undecided", "too-full", "partly-replaced", "step-failed",
    "step-undecided", "non-finite-parameters", "only-nan",
    "pass-changed-bits", "changed-with", "forward-overflows", "forward-undecided",
    "softmax-overflows", "scale-overflows", "scale-underflows", "one-class", "update-overflows",
    "gradient-overflows", "gradients-underflow", "tensor-undecided", "unfinished", "untested",
]
OfNode = Literal[  # why a model's node has no verdict, and cautions about one
    "inexpressible", "refused", "malformed", "not-folded", "not-reached", "shut-in", "weights-vary",
    "shape-unknown", "not-on-device", "weights-drawn", "in-call", "not-inputs", "open-calls",
    "no-steps", "other-inputs", "first-step-only", "its-steps", "its-rows",
]
Remedy = Literal[
    "add", "drop", "lower", "use", "return", "finite-inputs", "more-elements", "other-data",
    "float-accumulators", "wider-type", "lower-scale",
]
Caution = Literal[
    "idle", "float-partials", "projected", "unweighted", "biased-outwards", "biased-inwards",
    "other-entries", "type-inferred", "type-assumed", "passes-batch-first", "packed-by-row",
    "stranger", "marginal", "printed", "not-again", "comes-and-goes", "other-modules", "drawn",
    "unused", "rounded", "untouched", "leftovers", "nothing-dumped", "unmoved", "stopped",
    "no-bits-compared", "wrong-call", "mismatch", "more-mismatches", "misnamed", "misspelt",
    "unseen", "unseen-scale",
]
Mistake = Literal[  # a change to the layer under which the outputs are right
    "setting", "gate-order", "activation", "gate-activation", "activations-swapped",
    "default-activations", "reset-side", "update-inverted", "ignored", "all-ignored", "swapped",
    "bias-ignored", "bias-doubled", "biases-ignored", "forget-bias", "transposed",
    "stored-transposed", "tail-dropped", "tails-dropped", "stale-weights", "lengths-ignored",
    "step-too-many", "step-too-few", "padding-not-zeroed", "padding-reversed", "through-padding",
    "direction-ignored", "runs-backwards", "stored-reversed", "directions-swapped", "batch-major",
    "read-reversed", "not-transposed", "path-cut", "no-slope", "no-gate-slope", "lacks-first-step",
    "lacks-last-step", "only-first-step", "only-last-step", "only-first-row", "late-state",
    "gates-written", "not-cleared", "factor", "narrow-sums", "narrow-storage", "half-partials",
    "narrow-operands", "state-kept", "others-state", "first-rows-state", "state-lost",
    "state-restarts", "state-narrowed", "state-narrow", "gradient-cut", "in-place",
    "in-place-blocks", "bias-outside-reset", "bias-inside-reset", "interleaved",
    "directions-apart", "states-by-direction", "states-batch-first", "batch-first",
    "strides-ignored", "memory-order", "one-block", "sums-one-block", "lengths-ignored-from",
    "first-length", "reversed-in-chunks", "chunks-reversed", "narrow-weights", "slip",
    "option-ignored", "option-unused", "gate-coupled", "gate-slope", "hard-gates", "backward-slope",
    "empty-zeroed", "empty-kept", "forget-bias-unasked", "forget-bias-late", "forget-bias-astray",
    "peephole-order", "peephole-old-cell", "peephole-unclipped", "peephole-path",
    "peepholes-written", "other-clip", "both-clips", "clip-before-bias", "clip-before-peepholes",
    "clip-squashed-too", "clip-only-squashed", "clip-only-stored", "clip-mask", "time-major",
    "batch-first-ignored", "batch-first-states", "other-rows-state", "state-leaks", "dead-steps",
    "state-lost-packed", "carry-undecayed", "decay-from-chunk", "partial-chunk-lost", "heads-tiled",
    "first-heads", "scale-missing", "other-scale", "normalised", "read-early", "decay-side",
    "corrects-undecayed", "decay-as-factor", "decay-base-2", "decay-shifted", "beta-clamped",
    "no-correction", "state-type", "one-sharer",
    "int16-pairs", "range-rows", "range-rows-and-pairs", "other-quantiser", "no-quantiser",
    "quantiser-truncates", "quantiser-symmetric", "quantiser-steps", "range-by-step",
    "range-padding", "zero-point-ignored", "one-scale", "scale-factor", "signedness",
    "first-scales",
]
Slip = Literal[  # a mistake within one step, in the names of the cell's own equations
    "term-dropped", "term-negated", "factor-missing", "operand-wrong", "function-missing",
    "function-wrong", "state-stuck", "state-late", "gate-lacks", "carry-lost", "carry-negated",
    "carry-not-cleared", "dy-negated", "dy-once", "step-skipped", "slope-missing", "slope-negated",
    "slope-of-result", "slope-of-argument", "slope-of-other", "slope-miswritten", "slope-misread",
    "gradient-negated", "path-dropped", "path-negated", "path-lacks-factor", "path-wrong-factor",
    "path-extra-factor", "path-wrong-gradient", "terms-lost", "misread", "loads-swapped",
    "initial-unread", "initial-unsummed", "gate-not-sent-back", "sum-short", "sum-overwritten",
    "sum-of-last-row", "path-not-transposed", "all-scaled", "gate-inverted", "slope-zero",
    "arguments-swapped", "dy-lost", "path-lacks-gradient", "parameter-negated",
]
Caveat = Literal[  # to a slip, a tensor's name or a wrong shape
    "unexplained", "alternatives", "settled-by", "of-option", "shape-without", "shape-of-states",
]
NearMiss = Literal["near-miss", "flags", "not-enough"]  # which declarations make the run pass
Pattern = Literal[  # where the wrong elements lie, if no mistake explains them
    "pattern", "nan-swallowed", "all-non-finite", "all-zero", "in-padding", "placed", "only-in",
    "from-step-on", "only-last", "only-between", "only-gates", "only-direction", "look-inside",
    "from-edge", "to-edge", "in-partial", "exp-overflows",
    "in-softmax", "in-loss", "in-loss-gradient", "in-update",
]
Need = Literal[  # of a suite's shrunk case
    "needs", "more-than", "exactly", "with-flag", "with-backward", "with-earlier-calls",
    "whole-option",
]
# fmt: on
Diagnosed = Mistake | Slip | Caveat | NearMiss | Pattern
Kind = Need | Doubt | Breach | Reason | OfNode | Remedy | Caution | Diagnosed
Index = tuple[int, ...]
Note = TypeVar("Note")


@dataclass
class Finding:
    kind: Kind
    subject: str  # such as a tensor or a flag
    details: dict[str, Any]  # figures, names and further findings

    def __init__(self, kind: Kind, subject: str = "", /, **details: Any) -> None:
        self.kind, self.subject, self.details = kind, subject, details

    @property
    def key(self) -> tuple[str, str]:
        """The same for findings that differ only in their details."""
        return self.kind, self.subject


class KernelFailure(Exception):
    """The kernel raised, crashed, hung, or broke the interface."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding


class TensorVerdict(NamedTuple, Generic[Note]):
    """Public API. One tensor on one data set."""

    name: str
    data: str
    verdict: str  # pass, fail, inconclusive, or unchecked if the kernel did not return it
    worst: float | None = None  # error / budget
    index: Index | None = None  # type: ignore[assignment]  # of the worst element
    checked: float | None = None  # the share whose budget is tight enough to mean something
    wrong: int = 0
    note: Note | Literal[""] = ""  # a Doubt; in a Report, its text


Judged = TensorVerdict[Finding]
OVERFLOWS: tuple[Doubt, ...] = ("overflow", "overflow-from")


def doubts(tensor: Judged, *kinds: Doubt) -> bool:
    return tensor.note != "" and tensor.note.kind in kinds


class Failure(NamedTuple):
    """Public API. The earliest wrong element, in the order of computation."""

    tensor: str
    data: str
    step: int | None
    index: Index  # type: ignore[assignment]
    tile: int | None = None
    other_tiles: tuple[int, ...] = ()  # fed that tile since the first matmul of its step


class DeviceSummary(NamedTuple):
    cycles: int
    tiles_used: int
    max_tile_bytes: int
    total_bytes: int
    fit: str


class Fitting(NamedTuple):
    """The flags that save memory with which a layer fits; or else, those that came nearest."""

    command: str | None  # None if nothing that was tried fits
    flags: tuple[str, ...]  # as words
    device: DeviceSummary  # with those flags
    tried: tuple[str, ...]  # the names of the flags that the search could change


class Largest(NamedTuple):
    """What --largest found."""

    flag: str
    size: int | None = None  # None if not even the least fits
    command: str | None = None
    next_size: int | None = None  # which does not fit; None if no layer may be larger
    next_bytes: int | None = None  # on its fullest tile
    size_with_savings: int | None = None
    savings: Fitting | None = None


class FromFloat(NamedTuple):
    """The largest distances from the float layer that has an int8 layer's weights, dequantised."""

    tensor: str
    data: str
    kernel: float
    quantiser: float  # of a faultless int8 kernel


@dataclass
class Findings:
    """All that one run found."""

    case: "Case"
    verdict: str
    command: str
    warnings: list[Finding] = field(default_factory=list)
    tensors: list[Judged] = field(default_factory=list)
    first_failure: Failure | None = None
    mistakes: list[Finding] = field(default_factory=list)
    near_miss: Finding | None = None
    pattern: Finding | None = None
    device: DeviceSummary | None = None
    reason: Finding | None = None
    mismatches: list[Finding] = field(default_factory=list)
    seconds: float = field(default=0.0, compare=False)  # to run the kernel and judge it
    from_float: FromFloat | None = None
    fitting: Fitting | None = None
    largest: Largest | None = None

    @property
    def unsupported(self) -> bool:
        return self.verdict != "fail" and self.ended_by("unsupported")

    def ended_by(self, kind: Breach | Reason) -> bool:
        return self.reason is not None and self.reason.kind == kind

    def doubt(self, cause: Finding) -> None:
        """Takes back a pass that the data cannot earn."""
        if self.verdict == "pass" or self.ended_by("undecided"):
            self.verdict, self.reason = "inconclusive", cause
        else:
            self.warnings.append(cause)

    def warn(self, warnings: list[Finding]) -> None:
        """Once for each subject and complaint."""
        for warning in warnings:
            if warning.key not in (known.key for known in self.warnings):
                self.warnings.append(warning)
