"""Any library that keeps its own state, and takes a block of steps a call, as a kernel."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ...data.layouts import strides_of
from ...spec.findings import Finding, KernelFailure
from ...spec.layer import Layer, omittable
from ...spec.streams import STREAM, UNCUT, obstacle, schedule
from ...spec.tensors import Arrays, Role, having, outputs_of
from ..interface import guarded_call

Feed = Callable[[dict[str, Any]], Mapping[str, Any]]  # a block's sequences -> its outputs
Opened = Callable[[Layer, dict[str, Any]], Feed]  # takes the parameters and the initial states


class StreamKernel:
    def __init__(self, opened: Opened) -> None:
        self.opened, self.options = opened, ()

    @property
    def options(self) -> tuple[str, ...]:
        return STREAM, *self._options

    @options.setter
    def options(self, names: str | Iterable[str]) -> None:
        self._options = (names,) if isinstance(names, str) else tuple(names)

    def __call__(self, layer: Layer, inputs: Arrays) -> Arrays:
        if lacking := obstacle(layer):
            raise NotImplementedError(f"a stream has no {lacking}")
        uncut = replace(layer, **UNCUT)  # a real library cannot know how it will be fed
        sequences = having(uncut, Role.SEQUENCE)
        feeds: dict[bool, Feed] = {}
        given: dict[bool, Arrays] = {}
        blocks = []
        for turn in schedule(layer):
            key = turn.judged
            if turn.first:
                given[key] = inputs if turn.judged else other_inputs(layer, inputs)
                feeds[key] = self._open(uncut, _without(sequences, given[key]))
            outputs = _fed(feeds[key], uncut, {n: given[key][n][turn.span] for n in sequences})
            if turn.judged:
                blocks.append((turn.steps, outputs))
            if turn.last:
                del feeds[key]
        return _joined(uncut, blocks)

    def _open(self, layer: Layer, inputs: Arrays) -> Feed:
        try:
            feed = self.opened(layer, dict(inputs))
        except NotImplementedError as problem:
            if flags := self._flags_without_states(layer, inputs):
                hint = f"it opens with {flags}"
                raise NotImplementedError(f"{problem}; {hint}".removeprefix("; ")) from problem
            raise
        if not callable(feed):
            raise KernelFailure(Finding("not-a-feed", type(feed).__name__))
        return feed

    def _flags_without_states(self, layer: Layer, inputs: Arrays) -> str:
        """Many libraries can only start from zero. Returns the flags for that, if they help."""
        states = [n for n in omittable(layer) if n in having(layer, Role.INITIAL)]
        with suppress(Exception):
            if states:
                self.opened(replace(layer, omit=(*layer.omit, *states)), _without(states, inputs))
                return " ".join(f"--omit {name}" for name in states)
        return ""


def other_inputs(layer: Layer, inputs: Arrays) -> Arrays:
    """The second stream's inputs. Mirrored, they differ from ours and stay within their ranges."""
    kept = having(layer, Role.PARAMETER) if layer.same_weights else {}
    return {name: a if name in kept else np.flip(a).copy() for name, a in inputs.items()}


def _without(names: Iterable[str], inputs: Arrays) -> Arrays:
    return {name: array for name, array in inputs.items() if name not in names}


def _fed(feed: Feed, layer: Layer, block: Arrays) -> Arrays:
    """Each call keeps a kernel's rules. Its outputs are copied, as a library may reuse a buffer."""
    return guarded_call(lambda _, copies: feed(copies), layer, block, strides_of(block))


def _joined(layer: Layer, blocks: list[tuple[int, Arrays]]) -> Arrays:
    """Joins the outputs of each step. Any other, such as a final state, is the last block's."""
    joined: Arrays = {}
    for steps, outputs in blocks:
        joined = outputs if steps else joined | outputs
    for name, tensor in outputs_of(layer).items():
        if tensor.per_step and any(name in outputs for _, outputs in blocks):
            for steps, outputs in blocks:
                _check_block(name, (steps, *tensor.shape[1:]), outputs)
            joined[name] = np.concatenate([outputs[name] for steps, outputs in blocks if steps])
    return joined


def _check_block(name: str, shape: tuple[int, ...], outputs: Arrays) -> None:
    """For an empty block, any empty array will do, or none."""
    array, steps = outputs.get(name), shape[0]
    if array is None:
        if steps:
            raise KernelFailure(Finding("missing-from-block", name, steps=steps))
    elif array.shape != shape and (steps or array.size):
        raise KernelFailure(Finding("wrong-block", name, found=array.shape, shape=shape))
