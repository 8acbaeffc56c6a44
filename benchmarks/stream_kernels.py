"""Streaming libraries for any cell, correct and faulty, around the examples' kernels.

Each instance is one library in one process: call it to open a stream.
"""

from dataclasses import replace

import numpy as np

from examples import linear_attention, numpy_kernel

INNER_BUFFER = 256  # frames


class Library:
    """A correct library. `kernel` runs a whole sequence, and returns the final states too."""

    def __init__(self, kernel=None):
        self.kernel = kernel
        self.statics = {}  # what outlives a stream

    def __call__(self, layer, inputs):
        names = [f"{state}0" for state in layer.states]
        stream = {"layer": layer, "calls": 0}
        stream["weights"] = {name: a for name, a in inputs.items() if name not in names}
        stream["initial"] = {name: inputs[name] for name in names if name in inputs}
        self.open(stream)
        return lambda block: self.feed(stream, block)

    def open(self, stream):
        stream["state"] = dict(stream["initial"])  # an absent state is zero

    def feed(self, stream, block):
        stream["calls"] += 1
        if not steps_in(block):
            return self.feed_nothing(stream)
        outputs, finals = self.run(stream, block)
        self.save(stream, block, finals)
        return outputs

    def feed_nothing(self, stream):
        return {}

    def run(self, stream, block, steps=None):
        block = {name: array[:steps] for name, array in block.items()}
        layer = replace(stream["layer"], sequence_size=steps_in(block))
        attends = layer.cell == "linear-attention"
        kernel = self.kernel or (linear_attention.run if attends else numpy_kernel.run)
        results = kernel(layer, stream["weights"] | stream["state"] | block)
        finals = {f"{state}0": results[f"{state}_last"] for state in layer.states}
        return {name: a for name, a in results.items() if not name.endswith("_last")}, finals

    def save(self, stream, block, finals):
        stream["state"].update(finals)

    def static(self, stream):
        """One buffer for each shape of state."""
        key = replace(stream["layer"], sequence_size=1, omit=())
        return self.statics.setdefault(key, {})


def steps_in(block):
    return len(next(iter(block.values())))


class ReturnsStates(Library):
    def feed(self, stream, block):
        outputs = super().feed(stream, block)
        return outputs | {f"{name[:-1]}_last": a for name, a in stream["state"].items()}


class ReusesItsBuffer(Library):
    def feed(self, stream, block):
        outputs = super().feed(stream, block)
        for name, array in outputs.items():
            outputs[name] = self.statics.setdefault((name, array.shape), np.empty_like(array))
            outputs[name][:] = array
        return outputs


class ForAudio(Library):
    """It takes one row, and starts from zero."""

    def open(self, stream):
        if stream["initial"] or stream["layer"].batch_size > 1:
            raise NotImplementedError("an initial state, or several rows")
        super().open(stream)


class NeverSaves(Library):
    def save(self, stream, block, finals):
        pass


class SavesOnlyItsFirstState(Library):
    def save(self, stream, block, finals):
        stream["state"].update(list(finals.items())[:-1])


class ClearsItsState(Library):
    def save(self, stream, block, finals):
        stream["state"].clear()


class SavesTheFirstFrame(Library):
    def save(self, stream, block, finals):
        stream["state"].update(self.run(stream, block, 1)[1])


class SavesAFrameEarly(Library):
    def save(self, stream, block, finals):
        if steps_in(block) > 1:
            stream["state"].update(self.run(stream, block, -1)[1])


class SavesOnlyBlocks(Library):
    def save(self, stream, block, finals):
        super().save(stream, block, finals if steps_in(block) > 1 else {})


class SavesOnlySteps(Library):
    def save(self, stream, block, finals):
        super().save(stream, block, finals if steps_in(block) == 1 else {})


class ResetsWhenEmpty(Library):
    def feed_nothing(self, stream):
        stream["state"].clear()
        return {}


class SharesItsState(Library):
    def open(self, stream):
        stream["state"] = self.static(stream)
        stream["state"].clear()
        stream["state"].update(stream["initial"])


class SharesItsWeights(Library):
    def open(self, stream):
        super().open(stream)
        self.statics.setdefault("weights", {}).clear()
        self.statics["weights"].update(stream["weights"])
        stream["weights"] = self.statics["weights"]


class AllStatic(SharesItsWeights, SharesItsState):
    pass


class StateInTheModel(Library):
    """It caches each model by its weights, and keeps the state there."""

    def open(self, stream):
        key = b"".join(array.tobytes() for array in stream["weights"].values())
        stream["state"] = self.static(stream).setdefault(key, {})
        stream["state"].clear()
        stream["state"].update(stream["initial"])


class NeverResets(Library):
    """A new stream takes over the memory of the last, and sets only the states that it is given."""

    def open(self, stream):
        stream["state"] = self.static(stream) | stream["initial"]

    def save(self, stream, block, finals):
        super().save(stream, block, finals)
        self.static(stream).update(finals)


class CounterWraps(Library):
    """It takes a count of 0 for the first call, and counts in a byte."""

    def save(self, stream, block, finals):
        stream["state"] = finals if stream["calls"] % 256 else dict(stream["initial"])


class OverrunsItsBuffer(Library):
    def run(self, stream, block, steps=None):
        wrapped = np.arange(steps_in(block)) % INNER_BUFFER
        return super().run(stream, {name: a[wrapped] for name, a in block.items()}, steps)


class LeaksItsState(Library):
    def save(self, stream, block, finals):
        stream["state"].update({name: state / 2 for name, state in finals.items()})


class IgnoresItsInitialState(Library):
    def open(self, stream):
        stream["state"] = {}


CORRECT = Library, ReturnsStates, ReusesItsBuffer, ForAudio
# With the words that a right diagnosis has. None means that no mistake of a stream's may be named.
FAULTY = {
    NeverSaves: "lost between calls: each block starts from the initial state",
    SavesOnlyItsFirstState: "lost between calls: each block starts from the initial state",
    ClearsItsState: "lost between calls: later blocks start from zero",
    SavesTheFirstFrame: "wrong frame: each block's first",
    SavesAFrameEarly: "wrong frame: each block's last but one",
    SavesOnlyBlocks: "a block of one step does not save it",
    SavesOnlySteps: "only a block of one step saves it",
    ResetsWhenEmpty: "wherever a block is empty",
    SharesItsState: "is shared between streams",
    SharesItsWeights: "the weights are shared",
    AllStatic: "is shared between streams",
    StateInTheModel: "is shared between streams",
    NeverResets: "left over from an earlier stream",
    CounterWraps: None,
    OverrunsItsBuffer: None,
    LeaksItsState: None,
    IgnoresItsInitialState: None,
}
