"""Remarks on a fused operator of a TFLite file."""

# fmt: off
SENTENCES = {
    "in-one-call": "that was with the whole sequence in one call",
    "in-calls": "that was in several calls of length {steps}, between which the runtime keeps the "
        "states in its variable tensors",
    "not-captured": "LiteRT did not compute what reaches it from --inputs: {cause}. Drop --inputs "
        "to draw the node's own",
}
# fmt: on
