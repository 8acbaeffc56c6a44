"""Why one tensor has no verdict."""

# fmt: off
SENTENCES = {
    "overflow": "overflow",
    "overflow-from": "overflow from step {step}",
    "undefined": "the step gives NaN on these inputs, as a negative value's root or logarithm does",
    "vanished": "too close to zero to judge",
    "wide-budget": "the budget is too wide",
    "unreplayed": "the quantiser cannot be replayed without {tensors:, }",
}
# fmt: on
