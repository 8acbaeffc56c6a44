"""Draws and twists the sequences that have a `Nature`. It leaves any other layer's data alone."""

from collections.abc import Callable, Iterator

import numpy as np

from ..spec.cells.declaration import Nature
from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, Role, having

# The most that a step's logarithm falls, for each head of each row in turn. The second head
# remembers for several chunks, and the third shows a decay that is a step out of place.
_RATES = np.array([0.1, 0.01, 0.5])


def of_nature(nature: Nature, layer: Layer, drawn: Arrays) -> Iterator[Array]:
    sequences = having(layer, Role.SEQUENCE).items()
    return (drawn[name] for name, tensor in sequences if tensor.slot.nature is nature)


def spread_decays(layer: Layer, drawn: Arrays) -> None:
    for g in of_nature(Nature.DECAY, layer, drawn):
        rates = np.resize(_RATES, g.shape[1:3])
        g *= rates.reshape(rates.shape + (1,) * (g.ndim - 3))


def normalise_keys(layer: Layer, drawn: Arrays) -> None:
    """A delta rule is stable only while beta·|k|² is at most 2."""
    for k in of_nature(Nature.KEY, layer, drawn):
        k /= np.linalg.norm(k, axis=-1, keepdims=True)


def _scaling(nature: Nature, factor: float, *places: object) -> Callable[[Layer, Arrays], None]:
    def twist(layer: Layer, drawn: Arrays) -> None:
        for array in of_nature(nature, layer, drawn):
            for place in places or [...]:
                array[place] *= factor  # type: ignore[call-overload]

    return twist


def _resets(layer: Layer, drawn: Arrays) -> None:
    for g in of_nature(Nature.DECAY, layer, drawn):
        g[min(11, len(g) - 1) :: 23] = -60


def _repeated_keys(layer: Layer, drawn: Arrays) -> None:
    for k in of_nature(Nature.KEY, layer, drawn):
        k[:] = k[:1] + 0.02 * k


def _repeated_steps(layer: Layer, drawn: Arrays) -> None:
    for nature in Nature:
        for array in of_nature(nature, layer, drawn):
            array[:] = array[:1]


def _large_state(layer: Layer, drawn: Arrays) -> None:
    for name, tensor in having(layer, Role.INITIAL).items():
        if tensor.slot.type_field == "state_type":
            drawn[name] *= 100


weaken_decay = _scaling(Nature.DECAY, 0.01)

TWISTS: dict[str, Callable[[Layer, Arrays], None]] = {
    "strong-decay": _scaling(Nature.DECAY, 40),  # reveals an exp(a - b) that is split in two
    "resets": _resets,  # the same, and narrow sums of g
    "open-gates": _scaling(Nature.DECAY, 0, np.s_[::2], np.s_[:, :, 1::2]),  # gates of exactly 1
    "repeated-keys": _repeated_keys,  # reveals an unstable inverse
    "repeated-steps": _repeated_steps,
    "large-beta": _scaling(Nature.RATE, 2),  # reveals a clamp
    "large-state": _large_state,
    "outliers": _scaling(Nature.VALUE, 30, np.s_[::17], np.s_[..., 3:4]),
}
