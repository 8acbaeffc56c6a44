"""Linear attention whose chunks lie on the packed axis, so that a sequence may start inside one."""

from itertools import pairwise

import numpy as np

from examples.linear_attention import run


class PackedChunks:
    """Correct, until a subclass misreads the running sum of `g` where a sequence starts."""

    chunk, tile = 64, 32

    def __call__(self, layer, inputs):
        outputs = run(layer, inputs)
        if not (layer.packed and {"g", "s0"} <= inputs.keys()):
            return outputs
        g = inputs["g"].astype(np.float32).reshape(*inputs["g"].shape[:2], -1)
        for row, (start, stop) in enumerate(pairwise(inputs["offsets"])):
            first = start - start % self.chunk
            edge, sums = first + self.chunk, g[first : first + self.chunk].cumsum(axis=0)
            # Results are linear in s0, so a wrong decay of it is that of a kernel with a scaled s0.
            for steps, error in self.errors(sums, start - first) if start > first else ():
                s0 = inputs["s0"].copy()
                s0[row] *= np.exp(error)[..., None]
                wrong = run(layer, inputs | {"s0": s0})
                span = slice(min(first + steps.start, stop), min(first + steps.stop, stop))
                outputs["y"][span] = wrong["y"][span]
                if steps.stop > self.chunk and stop > edge:
                    outputs["s_last"][row] = wrong["s_last"][row]
        return outputs

    def errors(self, sums, start):
        """Steps, counted from the chunk's start, and what is wrongly added to s0's decay there."""
        return ()


class PassesOnFromChunkStart(PackedChunks):
    def errors(self, sums, start):
        yield slice(self.chunk, 2**31), sums[start - 1]


class LaterTilesMisread(PackedChunks):
    """Each tile subtracts the sum before its own first step, and not before the sequence's."""

    def errors(self, sums, start):
        for at in range(start + self.tile, len(sums), self.tile):
            yield slice(at, min(at + self.tile, self.chunk)), sums[start - 1] - sums[at - 1]
