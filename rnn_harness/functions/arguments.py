"""Names the tensors in arguments, modules and results, and makes fresh copies of them."""

import copy
import inspect
from collections import deque
from collections.abc import Callable, Iterator, Mapping, ValuesView
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from functools import partial
from types import ModuleType
from typing import Any

import torch

from ..kernels.interface import describe_exception
from ..spec.errors import BadInput

Tensor = Any  # PyTorch's own types are not read, as it may be absent
Tensors = dict[str, Tensor]
Function = Callable[..., Any]
Args = tuple[Any, ...] | dict[str, Any]
_POSITIONAL = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds PyTorch's generators, and gives the caller's states back afterwards."""
    started = torch.cuda.is_initialized()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() if started else 0)):
            torch.default_generator.manual_seed(seed)
            if torch.cuda.is_available():
                torch.cuda.manual_seed_all(seed)
            yield
    finally:
        if torch.cuda.is_available() and not started:  # it had no state yet, only the common seed
            torch.cuda.manual_seed_all(torch.initial_seed())


def drawn(args: Any, seed: int, /, **sizes: Any) -> Args:
    """The arguments, from whatever the user gave as `args`. NotImplementedError passes through."""
    if callable(args):
        try:
            with seeded(seed):
                args = args(**sizes)
        except NotImplementedError:
            raise
        except Exception as problem:
            raise BadInput(f"args raised {describe_exception(problem)}") from problem
    if isinstance(args, Mapping) and all(isinstance(name, str) for name in args):
        return dict(args)
    if isinstance(args, tuple | list):
        return tuple(args)
    raise BadInput(
        "args must be a tuple of arguments, such as (x,), a dict of named ones, or a function "
        f"that returns either; not {type(args).__name__}"
    )


def by_name(reference: Function, args: Args) -> dict[str, Any]:
    """Each argument, under the name of the reference's parameter."""
    if isinstance(args, dict):
        return args
    names, rest = [], "args"
    with suppress(TypeError, ValueError):  # a built-in function may have no signature
        signed = reference.forward if isinstance(reference, torch.nn.Module) else reference
        for each in inspect.signature(signed).parameters.values():
            names += [each.name] if each.kind in _POSITIONAL else []
            rest = each.name if each.kind is each.VAR_POSITIONAL else rest
    names += [f"{rest}[{at}]" for at in range(len(args) - len(names))]
    return dict(zip(names, args, strict=False))


def leaves(name: str, value: Any, within: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Everything in the value that holds nothing further, each named as Python would reach it."""
    if id(value) in within:
        return
    parts = _parts(value)
    if parts is None:
        yield name.removeprefix("."), value
    for suffix, part in parts or ():
        yield from leaves(name + suffix, part, (*within, id(value)))


def _parts(value: Any) -> list[tuple[str, Any]] | None:
    if isinstance(value, torch.Tensor | type | ModuleType):
        return None
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", part) for key, part in value.items()]
    if isinstance(value, tuple | list | deque | ValuesView):
        return [(f"[{at}]", part) for at, part in enumerate(value)]
    if isinstance(value, torch.nn.Module):
        plain = [
            (name, part)
            for name, part in vars(value).items()
            if name not in _OF_EVERY_MODULE
            if isinstance(part, torch.Tensor | tuple | list | deque | dict) or is_dataclass(part)
        ]
        own = value.named_parameters(recurse=False), value.named_buffers(recurse=False)
        groups = *own, value.named_children(), plain
        return [(f".{name}", part) for group in groups for name, part in group]
    if isinstance(value, partial):
        bound = [(f".{name}", part) for name, part in value.keywords.items()]
        return [("", value.func), (".args", value.args), *bound]
    if isinstance(getattr(value, "__self__", None), torch.nn.Module):
        return [("", value.__self__)]
    if callable(value):
        return None
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    names = [*getattr(value, "__dict__", ()), *(n for n in slots if not n.startswith("__"))]
    return [(f".{name}", getattr(value, name, None)) for name in names] or None


def leaves_in(values: Mapping[str, Any]) -> dict[str, Any]:
    return dict(pair for name, value in values.items() for pair in leaves(name, value))


def tensors_in(values: Mapping[str, Any]) -> Tensors:
    """A parameter has only its first name, though a module may tie it or list it as well."""
    tensors, parameters = {}, set()
    for name, value in leaves_in(values).items():
        if isinstance(value, torch.Tensor) and id(value) not in parameters:
            tensors[name] = value
        if isinstance(value, torch.nn.Parameter):
            parameters.add(id(value))
    return tensors


def named_tensors(reference: Function, args: Args) -> Tensors:
    tensors = tensors_in(by_name(reference, args))
    for name, tensor in tensors.items():
        if tensor.layout is not torch.strided or tensor.is_nested:
            raise BadInput(
                f"the argument {name} is a sparse or nested tensor; pass a dense one, and let the "
                "kernel convert it"
            )
    return tensors


def memory_of(tensor: Tensor) -> Tensor:
    """The bytes of its whole storage."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def copied(value: Any, replaced: Mapping[int, Tensor] = {}, gradients: bool = True) -> Any:
    """A deep copy, but for the tensors whose ids are `replaced`.

    Each tensor keeps its strides, what lies in its gaps, and the memory that it shares with others.
    """
    memo, storages, holds = dict[int, Any](replaced), dict[Any, Any](), dict[int, bool]()

    def prepare(part: Any) -> bool:
        """Copies its tensors, and says whether it has any."""
        if id(part) in holds or id(part) in memo:
            return holds.get(id(part), True)
        if isinstance(part, torch.Tensor):
            memo[id(part)] = _fresh(part, storages, gradients and part.requires_grad)
            return True
        holds[id(part)], is_module = True, isinstance(part, torch.nn.Module)  # True for a cycle
        inner = list(vars(part).items()) if is_module else _parts(part) or ()
        found = [prepare(each) for _, each in inner]
        holds[id(part)] = is_module or any(found)
        if not holds[id(part)]:
            try:
                memo[id(part)] = part if callable(part) else copy.deepcopy(part, memo)
            except Exception:  # a library or a handle, which both may share
                memo[id(part)] = part
        return holds[id(part)]

    try:
        prepare(value)
        return copy.deepcopy(value, memo)
    except Exception as problem:
        raise BadInput(
            "the kernel and the reference each need a copy of their arguments and modules, but "
            f"copying raised {describe_exception(problem)}; wrap the call in a function that "
            "takes only dense tensors and plain values"
        ) from problem


def _fresh(tensor: Tensor, storages: dict[Any, Any], requires_grad: bool) -> Tensor:
    source = tensor.untyped_storage()
    if source not in storages:
        storages[source] = memory_of(tensor).clone().untyped_storage()
    fresh = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    fresh.set_(storages[source], tensor.storage_offset(), tensor.shape, tensor.stride())
    fresh = fresh.conj() if tensor.is_conj() else fresh
    fresh = (torch._neg_view(fresh) if tensor.is_neg() else fresh).detach()
    if isinstance(tensor, torch.nn.Parameter):
        fresh = torch.nn.Parameter(fresh, requires_grad)
        vars(fresh).update(vars(tensor))
    elif requires_grad and not tensor.is_leaf:  # as it is no leaf, it may be updated in place
        fresh = _Computed.apply(fresh.requires_grad_())
    else:
        fresh.requires_grad_(requires_grad)
    return fresh


class _Computed(torch.autograd.Function):  # type: ignore[misc]
    """The same memory, as the result of an operation."""

    @staticmethod
    def forward(context: Any, leaf: Tensor) -> Tensor:
        return leaf.detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient
