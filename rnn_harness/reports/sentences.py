"""The words for every kind of finding.

In a template, `{0}` is the subject and the other fields are details. A list's format is its
separator, and a finding within a finding is put into words too.
"""

from string import Formatter
from typing import Any, Literal, get_args

from ..spec.findings import Finding, Kind, Mistake

_NOT_DETERMINISTIC = "so the kernel is not deterministic"
_BIASED = (
    "{0} is within its budget but biased %s zero, by {share:.0%%} of the budget on average; "
    "look for truncation or an inexact constant"
)
_PAIRS = (
    "pairs of products are added in int16, which saturates, as on x86 without VNNI. "
    "Quantise the weights to 7 bits: reduce_range=True, or --reduce-range if `lstm` draws them"
)
_RANGE_ROWS = "h has a range for each group of {0} in the batch, as with threads (--range-rows {0})"
_PATH = "the gradient from {node} to {operand}"
_SLOPE = "the slope of {call}"

# fmt: off
SENTENCES: dict[Kind, str] = {
    # Doubts
    "overflow": "overflow",
    "overflow-from": "overflow from step {step}",
    "vanished": "too close to zero to judge",
    "wide-budget": "the budget is too wide",
    "unreplayed": "the quantiser cannot be replayed without {tensors:, }",
    # Breaches
    "raised": "the kernel raised {exception}",
    "exited": "the kernel's process exited with code {code}",
    "killed": "the kernel crashed: killed by {0}",
    "timeout": "the kernel timed out after {seconds:g} s; if it is only slow, raise --timeout",
    "not-a-dict": "the kernel returned {0}; return a dict such as {{'h': array}}",
    "not-an-array": "the kernel's {0} is not a numpy array: {problem}",
    "changed-input": "the kernel changed its input {0}; work on a copy",
    "missing-outputs": "--phase {phase} requires the outputs {0}, which are missing; "
        "there are only: {returned:, }",
    "wrong-shape": "the output {0} has shape {found!s}; expected {shape!s}{hint}",
    "wrong-type": "the output {0} has type {type}; expected a float type",
    "bad-file": "the kernel's output is unusable: {problem}",
    "masked": "the kernel's {0} has a mask that hides {count} of its elements; "
        "return a plain array",
    # Reasons
    "unsupported": "the kernel does not implement this case{0}",
    "not-loaded": "the kernel loaded earlier, but not this time: {problem}",
    "undecided": "could not judge {tensors:, }. To get a verdict, {remedies:, or }",
    "too-full": "tile {tile} needs {needs:,} bytes and holds {holds:,}. Its largest tensors, in "
        "bytes: {largest:, }. Raise {higher: or }, or lower {lower:, } or {width}",
    "partly-replaced": "some outputs were replaced since --dump, but not {tensors:, }. Replace "
        "those too, or give an earlier --phase; if they really have the same bits, remove "
        "`checksums`",
    "non-finite-parameters": "there is NaN or infinity in {tensors:, }, which hides a kernel's "
        "faults; give finite parameters",
    "only-nan": "NaN or infinity in {inputs:, } leaves nothing to judge in {tensors:, }; give "
        "finite inputs",
    "step-failed": "training step {step} is the first to fail",
    "step-undecided": "could not judge {tensors:, } in training step {step}. {cause}",
    "pass-changed-bits": "a pass changed the final weights: {changes:; }",
    "changed-with": "{tensors:, } with {flags: }",
    "forward-overflows": "The forward pass overflows; {remedies:, or }",
    "forward-undecided": "The forward pass cannot be judged; {remedies:, or }",
    "softmax-overflows": "The softmax's exponentials overflow or underflow {0}; "
        "use --softmax stable",
    "scale-overflows": "The loss scale {scale} overflows {0}, whose largest number is "
        "{largest:g}; add --fp32-loss-scale, or lower --loss-scale",
    "scale-underflows": "The loss scale itself underflows {0}; add --fp32-loss-scale, or raise it",
    "one-class": "A softmax over one class has no gradient; raise --output-size",
    "update-overflows": "The update overflows; lower --learning-rate",
    "gradient-overflows": "A gradient, or a partial sum of one, overflows; try {advice}",
    "gradients-underflow": "The gradients underflow; try {advice}",
    "tensor-undecided": "For {0}: {doubt}. To get a verdict, {remedies:, or }",
    "unfinished": "the run was cut short, or is still under way",
    "untested": "{doubt}. To get a verdict, {remedies:, or }",
    # Of a model's nodes
    "inexpressible": "unsupported, since {0}",
    "refused": "the kernel refuses this node{0}. The file fixes the layer's options, so try "
        "another --kernel",
    "malformed": "its operands or attributes do not suit the operator ({0}); export it again",
    "not-folded": "its weights could not be computed: {0}",
    "not-reached": "these inputs never reach it; give others, drop --inputs to draw its own, or "
        "choose the other nodes with --node",
    "shut-in": "the values inside {0} cannot be recorded; drop --inputs to draw them",
    "weights-vary": "its {0} is known only when the model runs; give --inputs",
    "shape-unknown": "the file does not say the type and width of {0}; give --inputs",
    "not-on-device": "{0}",
    "its-steps": "the steps",
    "its-rows": "the rows of --inputs",
    "no-steps": "no row takes a step, so there is nothing to judge; give --inputs that are not "
        "empty, or choose the other nodes with --node",
    "other-inputs": "give other --inputs, or none",
    "first-step-only": "no row takes a step from a state other than zero, so the recurrence went "
        "untried; give it more steps",
    "weights-drawn": "the file holds no values for {names:, }, so those were drawn too",
    "in-call": "that was call {call} of {calls}; any later ones went unjudged",
    "open-calls": "{count} of its {calls} calls could not be judged in full",
    "not-inputs": "--inputs did not use {names:, }: the model has no such input",
    # Remedies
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
    "lower-scale": "a lower --loss-scale",
    # Cautions
    "idle": "--{0} has no effect: {reason}",
    "float-partials": "--partials-type has no effect: {0} has float partials",
    "projected": "--input-size has no effect: x has width {width}",
    "unweighted": "--input-size has no effect without --apply-feedforward-weights: "
        "x has width {width}",
    "biased-outwards": _BIASED % "away from",
    "biased-inwards": _BIASED % "towards",
    "stranger": "no output is named {0!r}",
    "misnamed": "no output is named {0!r}, and {tensors:, } went unjudged",
    "misspelt": "no output is named {0!r}, and {tensors:, } went unjudged; did you mean {meant}?",
    "unseen": "{0} {value} changes no result by more than rounding on these data, so a "
        "kernel that ignores it would pass too",
    "unseen-scale": "on these data, a scale of {0} that is off by 1/128 would pass too",
    "marginal": "the fit is marginal: {problem}",
    "printed": "the kernel printed: {text}",
    "not-again": f"it did not fail again, {_NOT_DETERMINISTIC}",
    "comes-and-goes": f"it passed when repeated, {_NOT_DETERMINISTIC}",
    "other-modules": "--load left out other modules' arrays: {names:, }",
    "other-entries": "--load left out entries that are not the layer's: {names:, }",
    "type-inferred": "--load took the type from the arrays: {0}. For another, give --data-type",
    "type-assumed": "the outputs are finer than {0}, but were judged as {0}, like the inputs; "
        "for a float kernel, give --data-type float",
    "passes-batch-first": "these arrays pass if the sequences are (B, S, ...); if they are, add "
        "--batch-first",
    "packed-by-row": "with offsets, sequences lie row after row. A PackedSequence's data lie step "
        "after step: save its batch_sizes and sorted_indices in place of offsets",
    "drawn": "--load drew {names:, } from the scaled data set",
    "unused": "--load did not use {names:, }",
    "rounded": "--load rounded {names:, } to {0}, the {flag}",
    "untouched": "every output is still as --dump saved it",
    "leftovers": "--load left out {names:, }: not replaced since --dump",
    "nothing-dumped": "--dump saved nothing, because nothing ran",
    "unmoved": "{0} did not move: every update is lost in rounding to {type}; "
        "raise --learning-rate or use --rounding stochastic",
    "stopped": "training stopped after step {step}: the weights are no longer finite",
    "no-bits-compared": "--check-passes compared no weights, because nothing ran",
    "wrong-call": "call {call} of {calls} on {0} data is the first to fail",
    # These two are upstream's lines, which people's scripts search for.
    "mismatch": "mismatch on element {0}[{index:,}]: expected={expected:g} actual={actual:g} "
        "(abs={difference:g}, rel={percent:g}%)",
    "more-mismatches": "Number of mismatches {count} exceeded {shown}, messages suppressed.",
    # Mistakes, each of which completes "matches if ..."
    "setting": "the layer has --{flag} {0}",
    "gate-order": "the gates are read as {0}",
    "activation": "the activation is {0}",
    "gate-activation": "the recurrent activation is {0}",
    "activations-swapped": "the two activations are swapped",
    "default-activations": "the activations are the defaults, tanh and sigmoid",
    "reset-side": "the reset gate is applied {0} the product with w_h",
    "update-inverted": "the update gate is inverted (--origin-mode {0})",
    "ignored": "{0} is ignored",
    "all-ignored": "{tensors: and } are ignored",
    "swapped": "{0} and {other} are swapped",
    "bias-ignored": "the bias {0} is ignored",
    "bias-doubled": "the bias {0} is added twice",
    "biases-ignored": "both biases are ignored",
    "forget-bias-unasked": "1 is added to the forget gate's bias",
    "transposed": "{0}{origin} is transposed",
    "stored-transposed": "{0}{origin} is read as if it were stored transposed",
    "tail-dropped": "the tail of the inner dimension is dropped: "
        "the last {rows} of {weight}'s rows, after the first {kept}",
    "tails-dropped": "the tails of both inner dimensions, past a multiple of {width}, are dropped",
    "stale-weights": "the weights of the previous call are still in use",
    "lengths-ignored": "the lengths are ignored",
    "step-too-many": "each row runs one step too many",
    "step-too-few": "each row runs one step too few",
    "padding-not-zeroed": "the output is not zeroed in the padding",
    "padding-reversed": "the whole padded sequence is reversed, not each row's valid steps",
    "through-padding": "the state runs on through the padding",
    "direction-ignored": "the direction is ignored: time runs forwards",
    "runs-backwards": "time runs backwards",
    "stored-reversed": "the reverse direction's outputs are stored in reversed order",
    "directions-swapped": "the two directions' outputs are swapped",
    "batch-major": "batch and time are swapped in {0}",
    "read-reversed": "{0} is read in reversed time order",
    "not-transposed": "the backward pass does not transpose {0}{origin}",
    "path-cut": "no gradient flows back through {0}",
    "no-slope": "the backward pass leaves out the activation's slope",
    "no-gate-slope": "the backward pass leaves out the gates' slope",
    "lacks-first-step": "{0} leaves out step 0",
    "lacks-last-step": "{0} leaves out the last step",
    "only-first-step": "{0} is overwritten, and holds only step 0",
    "only-last-step": "{0} is overwritten, and holds only the last step",
    "only-first-row": "{0} sums only the first row of the batch",
    "late-state": "{0} uses each step's new h, not the one before",
    "gates-written": "the gates of {tensor} are written as {0}",
    "not-cleared": "{0} is not cleared, and still holds the previous call's gradient",
    "factor": "{0} is multiplied by a constant factor of {factor:.4g}",
    "narrow-sums": "the weight gradients are summed in {0} (--accumulators-type {0}){caveat}",
    "narrow-storage": "{tensor} is kept in {0} (--data-type {0})",
    "half-partials": "the partials are half (--partials-type half){caveat}",
    "narrow-operands": "the matmuls' operands are narrowed to {format} (--operand-type {0})"
        "{caveat}",
    "narrow-weights": "the weights ({tensors:, }) are rounded to {0}",
    "state-kept": "the previous call's {sources: and } is kept, and stands in for {tensors: and }",
    "others-state": "a layer or direction takes another's {tensors: and }: "
        "the entries are read as {entries:,}",
    "first-rows-state": "every row takes the first row's {tensors: and }",
    "state-lost": "the state ({tensors:, }) is lost every {sizes: or } steps",
    "state-restarts": "the state ({tensors:, }) goes back to its initial value every "
        "{sizes: or } steps",
    "state-narrowed": "the state ({tensors:, }) is narrowed to {type} every {sizes: or } steps",
    "state-narrow": "the state ({tensors:, }) is narrowed to {type} at every step",
    "gradient-cut": "the state's gradient ({tensors:, }) is cut every {sizes: or } steps",
    "in-place": "{0} is updated in place, so later units see the new values of earlier ones",
    "in-place-blocks": "{0} is updated in place, {size} units at a time, so later units see the "
        "new values of earlier ones",
    "bias-outside-reset": "the bias {0} is added outside the reset gate",
    "bias-inside-reset": "the bias {0} is added inside the reset gate",
    "interleaved": "the two directions are interleaved in {0}, unit by unit",
    "directions-apart": "{0} is laid out as ({axes:, }), not with the directions side by side",
    "states-by-direction": "{0} is ordered by direction first, not by layer",
    "states-batch-first": "the states are batch-first: {tensors:, }",
    "batch-first": "the data are taken as batch-first, so time runs along the rows",
    "strides-ignored": "the strides of {tensors:, } are ignored: memory is read as if contiguous",
    "memory-order": "the strides of {tensors:, } are ignored: elements are read in memory's order",
    "one-block": "only the first {size} {0} are handled",
    "sums-one-block": "{0} sums only the first {size} {of}",
    "lengths-ignored-from": "the lengths are ignored from row {row} on",
    "first-length": "every row takes the first row's length",
    "reversed-in-chunks": "time is reversed only within chunks of {sizes: or } steps",
    "chunks-reversed": "chunks of {sizes: or } steps are reversed, but not the steps within them",
    "int16-pairs": _PAIRS,
    "range-rows": _RANGE_ROWS,
    "range-rows-and-pairs": f"{_RANGE_ROWS}, and {_PAIRS}",
    "other-quantiser": "the quantiser is that of --int8 {0}",
    "no-quantiser": "x and h are not quantised, and only the weights are",
    "quantiser-truncates": "the quantiser truncates, where it should round",
    "quantiser-symmetric": "the quantiser is symmetric, from -127 to 127",
    "quantiser-steps": "the quantiser has {0} steps in its range",
    "range-by-step": "x has a range of its own at each step",
    "range-padding": "padding and finished rows {0} towards the ranges",
    "zero-point-ignored": "the zero point of {0} is ignored",
    "one-scale": "every channel of {0} takes the first channel's scale",
    "scale-factor": "the scale of {0} is multiplied by {factor}",
    "signedness": "the weights are read as {0}",
    "first-scales": "the reverse direction takes the first direction's scales",
    "slip": "{slip}{caveats}",
    "option-ignored": "--{0} is ignored",
    "option-unused": "--{0} is ignored: {tensors: and } goes unused",
    "gate-coupled": "the {0} gate is 1 minus the other (--coupled-gate {0})",
    "gate-slope": "the hard sigmoid's slope is {0} (--hard-sigmoid-slope {0})",
    "hard-gates": "the gates are hard sigmoids of slope {0} "
        "(--recurrent-activation hard_sigmoid --hard-sigmoid-slope {0})",
    "backward-slope": "the backward pass has --hard-sigmoid-slope {0}",
    "empty-zeroed": "a row of length 0 ends with a state of zero (--empty-rows zero)",
    "empty-kept": "a row of length 0 keeps its initial state (--empty-rows keep)",
    "forget-bias": "{0} is added to the forget gate's bias (--forget-bias {0})",
    "forget-bias-late": "--forget-bias is added after the gate's activation",
    "forget-bias-astray": "--forget-bias is added to the {0} gate",
    "peephole-order": "the --peepholes are read as {0}",
    "peephole-old-cell": "the output gate of --peepholes sees the old cell, not the new one",
    "peephole-unclipped": "the output gate of --peepholes sees the cell before --cell-clip",
    "peephole-path": "no gradient flows back to the cell through --peepholes ({0})",
    "peepholes-written": "the --peepholes are written to {tensor} as {0}",
    "other-clip": "{0} is taken for {other}",
    "both-clips": "{0} also serves as {other}",
    "clip-before-bias": "--clip comes before the bias is added",
    "clip-before-peepholes": "--clip comes before the peepholes are added",
    "clip-squashed-too": "--clip also acts on the cell's way into its activation",
    "clip-only-squashed": "--cell-clip acts only on the cell's way into its activation, "
        "not on the stored cell",
    "clip-only-stored": "--cell-clip acts only on the stored cell, after the step has used it",
    "clip-mask": "the backward pass leaves out the mask of {0}",
    "time-major": "--batch-first is ignored for {0}",
    "batch-first-ignored": "--batch-first is ignored, so time runs along the rows",
    "batch-first-states": "--batch-first is applied to the states too: {tensors:, }",
    "other-rows-state": "{0} is taken from another row: the rows are read as {rows:,}",
    "state-leaks": "the state leaks between sequences: each starts where the one before ended",
    "dead-steps": "the state runs on through the padding to the end of a chunk of {sizes: or } "
        "steps",
    "state-lost-packed": "the state ({tensors:, }) is lost every {sizes: or } steps of the packed "
        "sequence",
    "carry-undecayed": "the state is not decayed on its way across each chunk of {sizes: or } "
        "steps",
    "decay-from-chunk": "a sequence that starts inside a chunk of {sizes: or } packed steps takes "
        "its decay from the chunk's start",
    "partial-chunk-lost": "{0} leaves out the last, partial chunk, of fewer than {sizes: or } "
        "steps",
    "heads-tiled": "shared heads are repeated in the wrong order: {found:,} for {right:,}",
    "first-heads": "every head takes the first head's {0}",
    "scale-missing": "the scale 1/sqrt(K) is missing",
    "other-scale": "the scale is {0}, not 1/sqrt(K)",
    "normalised": "{0} is normalised to length 1, which the layer does not ask for",
    "read-early": "the output reads the state before the step's update",
    "decay-side": "the decay is applied on the wrong side of the update: after it",
    "corrects-undecayed": "the delta rule's correction reads the state before its decay",
    "decay-as-factor": "g is taken as the decay's factor, not as its logarithm",
    "decay-base-2": "g is taken as a logarithm to base 2",
    "decay-shifted": "g is a step out of place: each step takes that of the step {0}",
    "beta-clamped": "beta is clamped at 1",
    "no-correction": "what the state already holds for k is not subtracted from v",
    "one-sharer": "{0} is not summed over the heads that share it: only the {end} one counts",
    "state-type": "the state is kept in {0} (--state-type {0}){caveat}",
    # Slips
    "term-dropped": "{node} lacks its term {term}",
    "term-negated": "the term {term} of {node} has the wrong sign",
    "factor-missing": "{node} lacks its factor {right}",
    "all-scaled": "{gate} multiplies every term of {node}",
    "operand-wrong": "{node} is computed with {wrong} in place of {right}",
    "function-missing": "{node} is computed without its {right}",
    "gate-inverted": "{node} and 1 - {node} are swapped",
    "function-wrong": "{node} is computed with {wrong} in place of {right}",
    "arguments-swapped": "the arguments of {first} and {second} are swapped",
    "parameter-negated": "{parameter} has the wrong sign",
    "state-stuck": "every step starts from {state}0: {state} is not carried on",
    "state-late": "each step starts from the {state} of two steps before",
    "gate-lacks": "the {gate} gate is computed without {parameter}",
    "carry-lost": "d{state} lacks the gradient that is carried from the step after: "
        "it is overwritten, not added to",
    "carry-negated": "the d{state} that is carried from the step after has the wrong sign",
    "carry-not-cleared": "the d{state} for the step before is added to {stale}, "
        "in a buffer that is not cleared",
    "dy-lost": "dy is never added",
    "dy-negated": "dy has the wrong sign",
    "dy-once": "dy is added only at the last step",
    "step-skipped": "the backward loop leaves out the {end} step of the forward pass",
    "slope-zero": "no gradient passes back through {call}",
    "slope-missing": f"{_SLOPE} is left out",
    "slope-negated": f"{_SLOPE} has the wrong sign",
    "slope-of-result": f"{_SLOPE} is taken at its result, as if that were its argument",
    "slope-of-argument": f"{_SLOPE} is computed from its argument, as if that were its result",
    "slope-of-other": f"{_SLOPE} is that of {{other}}",
    "slope-miswritten": f"{_SLOPE} is computed as {{formula}}, where y is its result",
    "slope-misread": f"{_SLOPE} is computed from {{wrong}} in place of {{right}}",
    "gradient-negated": "the gradient of {name} has the wrong sign",
    "path-dropped": f"{_PATH} is left out",
    "path-negated": f"{_PATH} has the wrong sign",
    "path-lacks-factor": f"{_PATH} lacks its factor {{right}}",
    "path-lacks-gradient": f"{_PATH} is not multiplied by the incoming gradient",
    "path-wrong-factor": f"{_PATH} has the factor {{wrong}} in place of {{right}}",
    "path-not-transposed": f"{_PATH} does not transpose {{right}}",
    "path-extra-factor": f"{_PATH} has an extra factor, {{wrong}}",
    "path-wrong-gradient": f"{_PATH} starts from {{wrong}}",
    "terms-lost": "the gradient of {operand} lacks its terms from {terms}; "
        "look for = in place of +=",
    "misread": "the backward pass reads {wrong} in place of {right}",
    "loads-swapped": "the backward pass swaps {first} and {second}",
    "initial-unread": "the backward pass takes {state}0 to be zero",
    "initial-unsummed": "d{parameter} takes {state}0 to be zero",
    "gate-not-sent-back": "the gradient that goes back through {parameter} lacks the {gate} gate",
    "sum-short": "d{parameter} leaves out the {end} step that each row computes",
    "sum-overwritten": "d{parameter} is overwritten, and holds only the {end} step that each row "
        "computes",
    "sum-of-last-row": "d{parameter} is overwritten, and holds only the last row of the batch",
    "unexplained": ", though that does not explain {tensors:, }",
    "alternatives": " (one of {count} alternatives that these outputs cannot tell apart{remedy})",
    "of-option": " (--{0})",
    "shape-without": ". That is its shape without --{0}; is that option ignored?",
    "shape-of-states": ". --batch-first does not apply to the states",
    "settled-by": "; returning {tensors: or } would settle it",
    # Near misses
    "near-miss": "a near miss: the run passes with {ways:, or with }. "
        "Declare only what is true of the kernel",
    "flags": "{words: }",
    "not-enough": ", though declaring that is not enough for a pass",
    # Needs
    "needs": "It fails only with {needs:, and }",
    "more-than": "more than {size:,} {noun}",
    "exactly": "{size:,} {noun} (not one more)",
    "with-flag": "{0}",
    "with-backward": "a backward pass",
    "with-earlier-calls": "earlier calls",
    "whole-option": "Nearly every case with {flags: or } fails. If the kernel is not meant to have "
        "that, it may raise NotImplementedError, and those cases are skipped",
    # Patterns
    "pattern": "the wrong elements of {0} {traits: and }",
    "nan-swallowed": "are finite, though an input NaN should reach them",
    "all-non-finite": "are all NaN or infinite",
    "all-zero": "are all zero",
    "in-padding": "lie only in the padding",
    "placed": "lie {places:, }",
    "only-in": "only in {0} {first}",
    "from-step-on": "in every step from {first} on",
    "only-last": "only in the last {count} {0}s",
    "only-between": "only in {0}s {first} to {last}",
    "only-gates": "only in the {gates: and } {0}",
    "only-direction": "only in the {0} direction",
    "from-edge": "begin at {0}step {step}, the edge of a chunk of {size} steps",
    "in-partial": "lie only in a row's last, partial chunk, of fewer than {size} steps",
    "to-edge": "end at {0}step {step}, the edge of a chunk of {size} steps",
    "exp-overflows": "fall in heads whose g sums to below -{limit} within a chunk; look whether "
        "exp(a - b) is split in two, or masked only after the exp",
    "look-inside": "no change that was tried explains {0}. Returning {tensors:, } would settle "
        "whether the fault lies before that or after it, and in which step",
    "in-softmax": "the fault lies in the softmax: p is wrong for the device's own logits",
    "in-loss": "the fault lies in the loss: it is wrong for the device's own logits and p",
    "in-loss-gradient": "the fault lies in the loss's gradient or its scale: dy is wrong for the "
        "device's own logits and p",
    "in-update": "the fault lies in the update: new_{0} is wrong for the device's own {0} and d{0}",
}
# fmt: on


class _Words(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, list | tuple):
            return format_spec.join(self.format_field(item, "") for item in value)
        return word(value) if isinstance(value, Finding) else format(value, format_spec)


def word(finding: Finding | Literal[""] | None) -> str:
    if not finding:
        return ""
    text = _Words().format(SENTENCES[finding.kind], finding.subject, **finding.details)
    return f"matches if {text}" if finding.kind in get_args(Mistake) else text
