"""How a kernel declined a call, or broke its rules."""

# fmt: off
SENTENCES = {
    "raised": "the kernel raised {exception}",
    "exited": "the kernel's process exited with code {code}",
    "killed": "the kernel crashed: killed by {0}",
    "timeout": "the kernel timed out after {seconds:g} s; if it is only slow, raise --timeout",
    "not-a-dict": "the kernel returned {0}; return a dict such as {{'h': array}}",
    "not-an-array": "the kernel's {0} is not a numpy array: {problem}",
    "changed-input": "the kernel changed its input {0}; work on a copy",
    "missing-outputs": "--phase {phase} requires the outputs {0}, which are missing; "
        "there are only: {returned:, }",
    "wrong-shape": "the output {0} has shape {found!s}; expected {shape!s}{hint}",
    "wrong-type": "the output {0} has type {type}; expected a float type",
    "bad-file": "the kernel's output is unusable: {problem}",
    "masked": "the kernel's {0} has a mask that hides {count} of its elements; "
        "return a plain array",
    "unsupported": "the kernel does not implement this case{0}",
    "no-result": "the runtime neither ran this case nor declined it with NotImplementedError; "
        "it raised {exception}",
    "shape-without": ". That is its shape without --{0}; is that option ignored?",
    "shape-of-states": ". --batch-first does not apply to the states",
}
# fmt: on
