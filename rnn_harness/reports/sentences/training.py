"""What a training run finds."""

# fmt: off
SENTENCES = {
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
    "lower-scale": "a lower --loss-scale",
    "unmoved": "{0} did not move: every update is lost in rounding to {type}; "
        "raise --learning-rate or use --rounding stochastic",
    "stopped": "training stopped after step {step}: the weights are no longer finite",
    "no-bits-compared": "--check-passes compared no weights, because nothing ran",
    "in-softmax": "the fault lies in the softmax: p is wrong for the device's own logits",
    "in-loss": "the fault lies in the loss: it is wrong for the device's own logits and p",
    "in-loss-gradient": "the fault lies in the loss's gradient or its scale: dy is wrong for the "
        "device's own logits and p",
    "in-update": "the fault lies in the update: new_{0} is wrong for the device's own {0} and d{0}",
}
# fmt: on
