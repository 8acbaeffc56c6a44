"""How a stream broke the rules of a call, what a pass of it lacks, and its usual mistakes."""

_STATE = "matches if the state ({tensors:, })"
_WOULD_PASS = "so a stream that loses its state between calls would pass too"

# fmt: off
SENTENCES = {
    "not-a-feed": "opening the stream returned {0}; return the function that takes each block",
    "wrong-block": "a block's {0} has shape {found!s}; expected {shape!s}, with time first",
    "missing-from-block": "{0} is returned for some blocks, but not for one of {steps} steps",
    "one-block-only": f"all steps are in one block, {_WOULD_PASS}",
    "state-unseen": f"on these data, the state makes no difference after a cut, {_WOULD_PASS}",
    # Mistakes.
    "state-unsaved": f"{_STATE} is lost between calls: each block starts from the initial state",
    "state-cleared": f"{_STATE} is lost between calls: later blocks start from zero",
    "empty-block-resets": f"{_STATE} is lost between calls, wherever a block is empty",
    "step-unsaved": f"{_STATE} is lost between calls: a block of one step does not save it",
    "block-unsaved": f"{_STATE} is lost between calls: only a block of one step saves it",
    "saved-narrow": f"{_STATE} is narrowed to {{type}} between calls",
    "first-frame-saved": f"{_STATE} is saved from the wrong frame: each block's first",
    "early-frame-saved": f"{_STATE} is saved from the wrong frame: each block's last but one",
    "state-left-over": f"{_STATE} is left over from an earlier stream: opening does not reset it",
    "state-shared": f"{_STATE} is shared between streams",
    "all-shared": f"{_STATE} is shared between streams, and so are the weights",
    "weights-shared": "matches if the weights are shared between streams: all use the newest one's",
    # What a failure needs.
    "with-empty-block": "an empty block ({0})",
    "with-block": "a block of {steps:,} steps ({0})",
    "with-stream": "a second stream ({0})",
    "with-calls": "{calls:,} calls of one step ({0})",
}
# fmt: on
