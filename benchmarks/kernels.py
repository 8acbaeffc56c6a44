"""Correct kernels that differ in where they round and in the order of their sums."""

import numpy as np

from examples.numpy_kernel import NumpyKernel
from rnn_harness.data.datasets import to_data_type


class Narrow(NumpyKernel):
    """Rounds every intermediate result to the data type: the same-precision baseline."""

    def store(self, value):
        return to_data_type(value, self.layer.data_type).astype(np.float32)


class Truncating(NumpyKernel):
    """Cuts every intermediate result short, so that all its errors lean towards zero."""

    def store(self, value):
        lost_bits = {"float": 0, "half": 13, "bfloat16": 16}[self.layer.data_type]
        bits = np.array(value, np.float32).view(np.uint32) & np.uint32(2**32 - 2**lost_bits)
        return to_data_type(bits.view(np.float32), self.layer.data_type).astype(np.float32)


class RoundedAtTheEnd(NumpyKernel):
    """Keeps wide states, and rounds only what it returns."""

    def __call__(self, layer, inputs):
        outputs = super().__call__(layer, inputs)
        return {name: to_data_type(array, layer.data_type) for name, array in outputs.items()}


class RoundedOnceAStep(RoundedAtTheEnd):
    """A fused step: only the states and gradients that leave it are rounded."""

    def rounded(self, value):
        return to_data_type(value, self.layer.data_type).astype(np.float32)

    def fused(self, states, back):
        def rounded_back(*gradients):
            dz, earlier, found = back(*gradients)
            return self.rounded(dz), [self.rounded(each) for each in earlier], found

        return [self.rounded(state) for state in states], rounded_back

    def rnn(self, *operands):
        return self.fused(*super().rnn(*operands))

    def lstm(self, *operands):
        return self.fused(*super().lstm(*operands))

    def gru(self, *operands):
        return self.fused(*super().gru(*operands))


class Sequential(Narrow):
    """A plain loop in float, which starts from the bias or the other product."""

    order = 1

    def matmul(self, a, b, start=0):
        terms = (a.T[:, :, None] * b[:, None, :])[:: self.order]
        terms[0] += start
        return self.store(np.cumsum(terms, axis=0, dtype=np.float32)[-1])


class Backwards(Sequential):
    order = -1


class Pairwise(Narrow):
    def matmul(self, a, b, start=0):
        terms = a.T[:, :, None] * b[:, None, :]
        while len(terms) > 1:
            half = len(terms) // 2
            terms = np.concatenate([terms[:half] + terms[half : 2 * half], terms[2 * half :]])
        return self.store(self.store(terms[0]) + start)


NUMPY_KERNELS = {
    "numpy, every result rounded": Narrow,
    "numpy, wide states": RoundedAtTheEnd,
    "numpy, sequential sums": Sequential,
    "numpy, backward sums": Backwards,
    "numpy, pairwise sums": Pairwise,
}
