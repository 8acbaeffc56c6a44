"""Why a model's node has no verdict, and cautions about one."""

# fmt: off
SENTENCES = {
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
}
# fmt: on
