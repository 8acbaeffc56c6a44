"""Why a model's node has no verdict, and cautions about one."""

# fmt: off
SENTENCES = {
    "inexpressible": "unsupported, since {0}",
    "refused": "the kernel refuses this node{0}. The file fixes the layer's options, so try "
        "another --kernel",
    "malformed": "its operands or attributes do not suit the operator ({0}); export it again",
    "not-folded": "its weights could not be computed: {0}",
    "not-reached": "--inputs never reach it, which leaves only drawn inputs",
    "shut-in": "the values inside {0} cannot be recorded, which leaves only drawn inputs",
    "weights-vary": "its {0} is known only when the model runs; give --inputs that reach it",
    "shape-unknown": "the file does not say the type and width of {0}; give --inputs that reach it",
    "not-on-device": "{0}",
    "its-steps": "the steps",
    "its-rows": "the rows of --inputs",
    "no-steps": "no row takes a step, so there is nothing to judge",
    "other-inputs": "give other --inputs",
    "first-step-only": "no row takes a step from a state other than zero, so the recurrence went "
        "untried; give it more steps",
    "weights-drawn": "the file holds no values for {names:, }, so those were drawn too",
    "in-call": "that was call {call} of {calls}; any later ones went unjudged",
    "open-calls": "the pass does not rest on {count} of its {calls} real calls: {cause}",
    "real-calls-pass": "that was on drawn inputs. It passes on --inputs, which can hide a fault",
    "lengthened": "that was with every row lengthened to within a step of the longest",
    "as-states": "y here is the node's output `states`, with a head for each row of each state",
    "stateful": "these are no recurrent layers that could be judged, though they may carry a "
        "state: {operators:, }",
    "not-inputs": "--inputs did not use {names:, }: the model has no such input",
}
# fmt: on
