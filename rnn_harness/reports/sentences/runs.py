"""Why a run is not a pass, what would settle it, and cautions about it."""

# fmt: off
SENTENCES = {
    "undecided": "could not judge {tensors:, }. To get a verdict, {remedies:, or }",
    "too-full": "tile {tile} needs {needs:,} bytes and holds {holds:,}. Its largest tensors, in "
        "bytes: {largest:, }. Raise {higher: or }, or lower {lower:, } or {width}",
    "unfinished": "the run was cut short, or is still under way",
    "untested": "{doubt}. To get a verdict, {remedies:, or }",
    "add": "add {0}",
    "drop": "drop {0}",
    "lower": "lower {0}",
    "use": "use {0}",
    "return": "have the kernel return {tensors:, }",
    "finite-inputs": "replace each NaN and infinity in {tensors:, } with a finite number",
    "more-elements": "raise --batch-size or another size, or try another --seed",
    "other-data": "try other sizes or another --seed",
    "float-accumulators": "sum them in float with --accumulators-type float",
    "wider-type": "use a wider type",
    "idle": "--{0} has no effect: {reason}",
    "float-partials": "--partials-type has no effect: {0} has float partials",
    "projected": "--input-size has no effect: x has width {width}",
    "unweighted": "--input-size has no effect without --apply-feedforward-weights: "
        "x has width {width}",
    "biased": "{0} is within its budget but biased {way} zero, by {share:.0%} of the budget on "
        "average; look for truncation or an inexact constant",
    "leans": "each element of {0} is within its own budget, but together they lean {way} zero by "
        "{size:.1%}, which is more than rounding could",
    "stranger": "no output is named {0!r}",
    "misnamed": "no output is named {0!r}, and {tensors:, } went unjudged",
    "misspelt": "no output is named {0!r}, and {tensors:, } went unjudged; did you mean {meant}?",
    "may-be-output": "no output is named {0!r}, but it has the shape of {tensors: and of }, which "
        "went unjudged. Give it that name, or leave it out",
    "unseen": "{0} {value} changes no result by more than rounding on these data, so a "
        "kernel that ignores it would pass too",
    "unseen-scale": "on these data, a scale of {0} that is off by 1/128 would pass too. Give "
        "inputs that do not all tie between two of the quantiser's steps",
    "marginal": "the fit is marginal: {problem}",
    "printed": "the kernel printed: {text}",
    "wrong-call": "call {call} of {calls} on {0} data is the first to fail",
    # Why one tensor has no verdict.
    "overflow": "overflow",
    "overflow-from": "overflow from step {step}",
    "undefined": "the step gives NaN on these inputs, as a negative value's root or logarithm does",
    "vanished": "too close to zero to judge",
    "wide-budget": "the budget is too wide",
    "unreplayed": "the quantiser cannot be replayed without {tensors:, }",
    # These two are upstream's lines, which people's scripts search for.
    "mismatch": "mismatch on element {0}[{index:,}]: expected={expected:g} actual={actual:g} "
        "(abs={difference:g}, rel={percent:g}%)",
    "more-mismatches": "Number of mismatches {count} exceeded {shown}, messages suppressed.",
}
# fmt: on
