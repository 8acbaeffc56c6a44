"""One call of the kernel or the reference on fresh copies, and what it gives."""

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch.autograd.graph import get_gradient_edge

from ..spec.errors import BadInput
from .arguments import (
    Args,
    Function,
    Tensor,
    Tensors,
    by_name,
    copied,
    leaves,
    leaves_in,
    memory_of,
    tensors_in,
)

_OUTPUT = "output"
_IS_DETERMINISTIC = torch.are_deterministic_algorithms_enabled


class Hooks:
    """Lets a caller take part in the kernel's calls."""

    def guard(self) -> AbstractContextManager[Any]:
        """Surrounds each run of the kernel, forward and backward."""
        return nullcontext()

    def call(self, kernel: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return kernel(*args, **kwargs)

    def incoming(self, gradient: Tensor) -> Tensor:
        """Changes a result's drawn gradient, for the kernel and the reference alike."""
        return gradient


class Call:
    """Tensors go by name: the arguments' by the reference's parameters, a module's by its own."""

    def __init__(self, function: Function, reference: Function, args: Args, gradients: bool):
        self._reference, self._differentiates = reference, gradients
        self.originals, self.own = self._named(function, args)
        self.function, self._args = copied((function, args), gradients=gradients)
        self.given = self.held()
        self.outputs: dict[str, Any] = {}  # tensors, None, and anything else that it returns
        self.gradients: Tensors = {}  # by the name of their source; None where none arrives
        # The edges are taken now, as an update in place would move them.
        wanted = {id(t): name for name, t in reversed(self.given.items()) if t.requires_grad}
        self._sources = {
            name: get_gradient_edge(t)
            for name, t in self.given.items()
            if wanted.get(id(t)) == name
        }

    def held(self) -> Tensors:
        """What the arguments and the function hold now. A call may put others in their place."""
        held, own = self._named(self.function, self._args)
        self.own |= own
        return held

    def leaves(self) -> dict[str, Any]:
        """All that the arguments hold now, and that was returned, tensors or not."""
        return leaves_in(by_name(self._reference, self._args)) | self.outputs

    def _named(self, function: Function, args: Args) -> tuple[Tensors, set[str]]:
        named = tensors_in(by_name(self._reference, args))
        own = {f"self.{n}" if n in named else n: t for n, t in tensors_in({"": function}).items()}
        return named | own, set(own)

    def forward(self, hooks: Hooks) -> None:
        args, kwargs = ((), self._args) if isinstance(self._args, dict) else (self._args, {})
        with torch.set_grad_enabled(self._differentiates), _unwritten_as_nan():
            returned = hooks.call(self.function, args, kwargs)
        self.outputs = {name: _as_tensor(value) for name, value in leaves(_OUTPUT, returned)}

    @property
    def differentiable(self) -> Tensors:
        return {n: t for n, t in self.outputs.items() if torch.is_tensor(t) and t.requires_grad}

    def backward(self, incoming: Mapping[str, Tensor]) -> None:
        """Sends these gradients in at the outputs, and then lets go of the graph."""
        outputs = {name: t for name, t in self.differentiable.items() if name in incoming}
        captured = self._capture(outputs)
        self.gradients = dict.fromkeys(self._sources)
        if outputs and self._sources:
            sent = [incoming[name].to(t.device, t.dtype) for name, t in outputs.items()]
            edges = [get_gradient_edge(t) for t in outputs.values()]
            # With tensors in place of edges, PyTorch would suspend the recorder's function mode.
            with _unwritten_as_nan():
                found = torch.autograd.grad(
                    edges, list(self._sources.values()), sent, captured, allow_unused=True
                )
            self.gradients = dict(zip(self._sources, found, strict=True))

    def _capture(self, outputs: Tensors) -> bool:
        """Adds the parameters that the function reaches by itself, as a closure does."""
        seen, before = {edge.node for edge in self._sources.values()}, len(self._sources)
        nodes = [t.grad_fn for t in outputs.values()]
        while nodes:
            if (node := nodes.pop()) is None or node in seen:
                continue
            seen.add(node)
            if node.name() == "CheckpointFunctionBackward":
                raise BadInput("a reentrant checkpoint hides gradients; pass use_reentrant=False")
            nodes += [following for following, _ in node.next_functions]
            if torch.is_tensor(leaf := getattr(node, "variable", None)):
                name = f"captured[{len(self._sources) - before}]"
                self.originals[name], self._sources[name] = leaf, get_gradient_edge(leaf)
                self.own.add(name)
        return len(self._sources) > before

    def written_around(self) -> str | None:
        """An argument whose memory has changed in the gaps between the arguments' elements."""
        sharers: dict[Any, list[str]] = {}
        for name, tensor in self.given.items():
            sharers.setdefault(tensor.untyped_storage(), []).append(name)
        for names in sharers.values():
            now, before = memory_of(self.given[names[0]]), memory_of(self.originals[names[0]])
            if now.shape != before.shape or torch.equal(now, before):
                continue
            changed = now != before
            for each in map(self.originals.__getitem__, names):
                size = each.element_size()
                strides = (*(stride * size for stride in each.stride()), 1)
                changed.as_strided(
                    (*each.shape, size), strides, each.storage_offset() * size
                ).zero_()
            if changed.any():
                return names[0]
        return None


def _as_tensor(value: Any) -> Any:
    plain = isinstance(value, Number | np.ndarray | np.generic)
    return torch.from_numpy(np.array(value)) if plain else value


@contextmanager
def _unwritten_as_nan() -> Iterator[None]:
    """Fills what `torch.empty` gives. It could otherwise hold an earlier call's right answer.

    That takes PyTorch's deterministic mode. Kernels such as Mamba's ask for the mode to choose
    their code, so all but PyTorch itself are still told the user's setting.
    """
    before, filling = torch.get_deterministic_debug_mode(), True

    def is_deterministic() -> bool:
        if filling and (torch.compiler.is_dynamo_compiling() or not _called_by_pytorch()):
            return bool(before)
        return bool(_IS_DETERMINISTIC())

    torch.set_deterministic_debug_mode(before or "warn")
    usual = torch.are_deterministic_algorithms_enabled
    torch.are_deterministic_algorithms_enabled = is_deterministic
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*[Dd]eterministic")
            yield
    finally:
        torch.are_deterministic_algorithms_enabled, filling = usual, False
        torch.set_deterministic_debug_mode(before)


def _called_by_pytorch() -> bool:
    return str(sys._getframe(2).f_globals.get("__name__")).partition(".")[0] == "torch"


def counterparts(reference: Call, kernel: Call) -> dict[str, str]:
    """The kernel's name for each of the reference's tensors, as far as it has them.

    Modules may name and order their parameters differently, so equal values count before names.
    """
    pairs = {name: name for name in reference.originals if name not in reference.own}
    free = {name: tensor for name, tensor in kernel.originals.items() if name in kernel.own}
    tests: tuple[Callable[[str, Tensor, str, Tensor], bool], ...] = (
        lambda a, x, b, y: x is y,
        lambda a, x, b, y: a == b and equal(x, y),
        lambda a, x, b, y: a.split(".")[-1] == b.split(".")[-1] and _equal_weights(x, y),
        lambda a, x, b, y: _equal_weights(x, y),
        lambda a, x, b, y: a == b and x.shape == y.shape and not a.startswith("captured["),
    )
    for test in tests:
        for name in (name for name in reference.originals if name not in pairs):
            ours = reference.originals[name]
            fitting = [other for other, theirs in free.items() if test(name, ours, other, theirs)]
            if len(fitting) == 1:
                pairs[name] = fitting[0]
                del free[fitting[0]]
    return pairs


def equal(a: Tensor, b: Tensor) -> bool:
    return (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device) and torch.equal(a, b)


def _equal_weights(a: Tensor, b: Tensor) -> bool:
    return bool(a.requires_grad and equal(a, b))
