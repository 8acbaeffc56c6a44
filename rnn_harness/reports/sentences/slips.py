"""Mistakes within one step, in the names of the cell's own equations, and their caveats."""

_PATH = "the gradient from {node} to {operand}"
_SLOPE = "the slope of {call}"

# fmt: off
SENTENCES = {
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
    "spared": ", for {0} but not for {tensors:, }",
    "unexplained": ", though that does not explain {tensors:, }",
    "alternatives": " (one of {count} alternatives that these outputs cannot tell apart{remedy})",
    "of-option": " (--{0})",
    "settled-by": "; returning {tensors: or } would settle it",
}
# fmt: on
