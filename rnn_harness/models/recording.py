"""Reads --inputs, checks it against what the model declares, and cuts it into frames."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple
from zipfile import ZipFile

import numpy as np

from ..files.writing import whole_file
from ..spec.errors import BadInput
from ..spec.tensors import Array, Arrays
from .graph.structure import Graph, Port, describe, is_float

Pairs = Mapping[str, str]  # for an output, the input that it feeds in the next call


class Recording(NamedTuple):
    """The calls of one stream."""

    frames: Sequence[Arrays]  # the inputs of each call, but for the states
    start: Arrays  # the states of the first
    pairs: Pairs

    @property
    def first(self) -> Arrays:
        """The inputs of the first call."""
        return self.frames[0] | self.start

    @property
    def starts_warm(self) -> bool:
        return any(state.any() for state in self.start.values())

    def play(self, run: Callable[[Arrays], Arrays]) -> Iterator[tuple[Arrays, Arrays]]:
        """Each call's inputs and outputs. `run` has to return every state."""
        states = self.start
        for frame in self.frames:
            yield (feeds := frame | states), (outputs := run(feeds))
            states = {
                name: outputs[output].astype(states[name].dtype)
                for output, name in self.pairs.items()
            }


def read_recording(
    path: str, graph: Graph, pairs: Pairs, adapt: Callable[[str, Array], Array], keeps: bool = False
) -> tuple[Recording, list[str]]:
    """The model's calls, and the names of the file's other arrays.

    A model is a stream if it has pairs, or if its nodes' runtime `keeps` their states.
    """
    ports = {name: graph.ports[name] for name in (*graph.inputs, *graph.optional)}
    ports = {name: port for name, port in ports.items() if name not in graph.kept.values()}
    try:
        arrays = {graph.aliases.get(name, name): array for name, array in _read(path).items()}
        if missing := [n for n in graph.inputs if n not in arrays and n not in pairs.values()]:
            wanted = ", ".join(describe(ports[name]) for name in missing)
            raise BadInput(f"it lacks {wanted}, and has {', '.join(arrays) or 'none'}; add that")
        given = {n: _converted(ports[n], adapt(n, a)) for n, a in arrays.items() if n in ports}
        start = {name: given.pop(name) for name in pairs.values() if name in given}
        for name, array in start.items():
            _require_shape(ports[name], array, array.shape, ". A state is only the first frame's")
        frames = _cut(ports, given, bool(pairs) or keeps)
    except BadInput as problem:
        raise BadInput(f"--inputs {path}: {problem}") from None
    start = first_states(graph, pairs, frames[0] | start) | start
    dumped = {f"{side}_{name}" for side in ("out", "ref") for name in graph.outputs}
    return Recording(frames, start, pairs), [n for n in arrays if n not in {*ports, *dumped}]


def write_frame(arrays: Arrays, path: str) -> None:
    """As np.savez would, if it took every name."""
    with whole_file(path) as file, ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array.astype(np.float32) if array.dtype.kind == "V" else array)


def first_states(graph: Graph, pairs: Pairs, frame: Arrays) -> Arrays:
    """Zeros. An open axis is as long as its namesake in the frame, or else as the rows."""
    sizes: dict[int | str | None, int] = {}
    for name in (name for name in graph.inputs if name in frame):
        for axis, size in zip(graph.ports[name].shape or (), frame[name].shape, strict=False):
            if not isinstance(axis, int):
                sizes.setdefault(axis or name, size)
    rows = next(iter(sizes.values()), 1)
    states = {}
    for port in (graph.ports[name] for name in pairs.values() if name not in frame):
        if port.shape is None or port.dtype is None:
            raise BadInput(f"the file gives the state {port.name} no shape; add it to --inputs")
        shape = [n if isinstance(n, int) else sizes.get(n, rows) for n in port.shape]
        stored = graph.constants.get(port.name)
        states[port.name] = stored() if stored else np.zeros(shape, port.dtype)
    return states


def _read(path: str) -> Arrays:
    advice = "save the model's inputs by name, with np.savez"
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except OSError as problem:
        raise BadInput(f"{problem.strerror or problem}; {advice}") from None
    except MemoryError:
        raise
    except Exception:  # a damaged archive can raise almost anything
        raise BadInput(f"it is not a whole .npz file of plain arrays; {advice}") from None


def _cut(ports: Mapping[str, Port], given: Arrays, stream: bool) -> list[Arrays]:
    """An array with one axis too many has one entry for each frame. The others serve them all."""
    counts = {}
    given = {n: _with_unit_axes(ports[n], a) for n, a in given.items()} if stream else given
    for name, array in given.items():
        framed = (shape := ports[name].shape) is not None and array.ndim == len(shape) + 1
        if framed and stream:
            counts[name] = len(array)
        hint = ", with or without an axis of frames before that" if stream else ""
        hint = hint or (". A recording needs a state, which --state can name" if framed else "")
        _require_shape(ports[name], array, array.shape[name in counts :], hint)
    if len(set(counts.values())) > 1 or 0 in counts.values():
        listed = ", ".join(f"{count} of {name}" for name, count in counts.items())
        raise BadInput(f"its frames number {listed}; give as many of each, and at least one")
    frames = range(max(counts.values(), default=1))
    return [given | {name: given[name][at, ...] for name in counts} for at in frames]


def _with_unit_axes(port: Port, array: Array) -> Array:
    """A frame or a recording in the model's shape, if it differs only by axes of size 1."""
    shape = [size for size in port.shape or () if isinstance(size, int)]
    if port.shape is None or len(shape) < len(port.shape):
        return array
    for frames in (0, 1):
        if [n for n in array.shape[frames:] if n != 1] == [n for n in shape if n != 1]:
            return array.reshape([*array.shape[:frames], *shape])
    return array


def _require_shape(port: Port, array: Array, shape: Sequence[int], hint: str) -> None:
    if port.shape is not None and (
        len(port.shape) != len(shape)
        or any(isinstance(n, int) and n != own for n, own in zip(port.shape, shape, strict=True))
    ):
        raise BadInput(
            f"{port.name} has shape {array.shape}; the model takes {describe(port)}{hint}"
        )


def _converted(port: Port, array: Array) -> Array:
    """Floats are rounded to the model's type. Any other conversion has to be exact."""
    wanted, dtype = describe(port), port.dtype
    if dtype is None:
        raise BadInput(f"the model's input {port.name} is no tensor; drop --inputs")
    if dtype.kind == "O" and array.dtype.kind == "U":
        return array.astype(dtype)
    rounds = is_float(dtype) or dtype.kind == "V"
    if array.dtype.kind in ("fiub" if rounds else "iub"):
        with np.errstate(over="ignore"):
            fitted = array.astype(dtype, order="C")
        if (np.isfinite(fitted) == np.isfinite(array) if rounds else fitted == array).all():
            return fitted
        raise BadInput(
            f"{port.name} has values that its type cannot hold; the model takes {wanted}"
        )
    raise BadInput(f"{port.name} has type {array.dtype}; the model takes {wanted}")
