"""Why a fully integer LSTM's run is not a pass."""

# fmt: off
SENTENCES = {
    "not-integers": "the output {0} has type {type}; expected {wanted}, in steps of its scale",
    "steps-off": "miss the allowed integers by at most {steps}",
    "faint-output": "on these data, h stays within about {steps} steps of its zero point, which "
        "judges nothing. Give inputs that open the gates, or a finer h_scale",
    "unseen-weights": "on these data, a scale of {tensors: or } that is off by 1/128 would pass "
        "too. To get a verdict, {remedies:, or }",
    "unsaturated-inputs": "give more steps or rows, with inputs that leave the gates unsaturated",
    "coarser-output": "give h a coarser scale, since correct kernels may differ by 3 of its steps",
}
# fmt: on
