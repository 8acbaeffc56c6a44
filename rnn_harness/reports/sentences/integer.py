"""Why a fully integer LSTM's run is not a pass."""

# fmt: off
SENTENCES = {
    "not-integers": "the output {0} has type {type}; expected {wanted}, in steps of its scale",
    "steps-off": "miss the allowed integers by at most {steps}",
    "faint-output": "on these data, h stays within about {steps} steps of its zero point, which "
        "judges nothing. Give inputs that open the gates, or a finer h_scale",
    "unseen-weights": "on these data, a scale of {0} that is off by 1/128 would pass too. Give "
        "more steps or rows, with inputs that leave the gates unsaturated, or have the kernel "
        "return c",
}
# fmt: on
