"""Remarks on a fused operator of a TFLite file."""

# fmt: off
SENTENCES = {
    "calls-differ": "calls of {lengths: or } steps give other bits than calls of one step, between "
        "which the runtime keeps the states in its variable tensors. Those were judged first",
    "in-calls": "calls of one step pass; that was in calls of {steps}",
    "not-captured": "LiteRT did not compute what reaches it from --inputs: {cause}. Drop --inputs "
        "to draw the node's own",
}
# fmt: on
