"""Runs the reference as it is written, and notes each operator on a tape."""

import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ..reference.sampled.noise import Kind
from ..spec.errors import BadInput, Unfollowable
from .arguments import Tensor, leaves, memory_of
from .memory import Forecast
from .operators import Operator, aten, limits_of, operator_of
from .tape import OPERAND, Buffer, Step, Tape, View

_SEQUENCES = list, tuple
_PLACEMENT = "device", "layout", "memory_format", "non_blocking", "pin_memory"
_LEAVES = ("numpy", "__array__", "tolist", "data_ptr", "__dlpack__", "__float__", "__complex__")
_EXITS = {getattr(torch.Tensor, name): f"Tensor.{name}" for name in _LEAVES}
_FROM_LISTS = torch.tensor, torch.as_tensor, torch.asarray, torch.Tensor.new_tensor
# These lead only to text, or to a choice that every replay then follows.
_LOOKS = torch.Tensor.__format__, torch.Tensor.__bool__, torch.Tensor.__int__
_WATCHED = {*_EXITS, *_FROM_LISTS, *_LOOKS, torch.Tensor.item}
_AS_NUMBER = aten._local_scalar_dense.default
_ENDLESS = 2.0**100
_LARGEST_COUNT = 255  # the next may be a larger number that bfloat16 has rounded
_UNRANDOM = "pass the random values in as an argument, or call eval() on a module"
PLAINLY = "spell it in plain PyTorch operators"
_STAY = "keep its values in tensors, and use PyTorch's operators on them"


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True  # so that it can refuse them by name

    def __init__(self) -> None:
        super().__init__()
        self.tape = Tape()
        self.looking = False  # see _LOOKS
        self._forecast, self._refusal = Forecast(), list[BadInput]()
        self._buffers: dict[int, tuple[Buffer, Any]] = {}
        self._given: set[Any] = set()  # storages, with those of constants that it spells out
        self._sites: dict[Any, int] = {}
        self._overflowed = False  # an exponential has
        self._latest = "an argument"  # the name of the operator that is running

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # that would import the compiler, which takes a second

    @contextmanager
    def recording(self, given: Iterable[Tensor]) -> Iterator[None]:
        self._given |= {each.untyped_storage() for each in given}
        try:
            with unfused(), _Exits(self), self:
                yield
        finally:
            if self._refusal:  # the reference may have caught it
                raise self._refusal[0] from None

    def refuse(self, operator: str, reason: str, remedy: str) -> NoReturn:
        self._refusal.append(Unfollowable.because(f"{operator} {reason}", remedy))
        raise self._refusal[0]

    def view(self, tensor: Tensor, made: bool = False) -> View:
        """Memory that is new, and that no step has `made`, keeps its present values."""
        try:
            storage, shape, dtype = tensor.untyped_storage(), tensor.shape, tensor.dtype
        except RuntimeError:
            self.refuse(self._latest, "has a sparse or nested tensor", "use a dense one")
        known = self._buffers.get(id(storage))
        buffer = known[0] if known else self._new_buffer(tensor, storage, made)
        buffer.last = len(self.tape.steps)
        if dtype is not buffer.dtype and dtype.to_real() is not buffer.dtype:
            self.refuse("Tensor.view(dtype)", "reads a value's bits", "use arithmetic there")
        stride, offset = tensor.stride(), tensor.storage_offset()
        return View(buffer, shape, stride, offset, dtype, tensor.is_conj(), tensor.is_neg())

    def carries_rounding(self, tensor: Tensor) -> bool:
        """Whether Python would get a value from it that differs from one replay to the next."""
        if not limits_of(tensor.dtype):
            return False
        buffer = self.view(tensor).buffer
        given = buffer.initial is not None and not buffer.written
        return buffer.size > 1 if given else buffer.inexact

    def _new_buffer(self, tensor: Tensor, storage: Any, made: bool) -> Buffer:
        if tensor.is_quantized:
            self.refuse(self._latest, "has a quantised tensor", "use plain integers")
        dtype, key = tensor.dtype.to_real(), id(storage)
        size = storage.nbytes() // dtype.itemsize
        buffer = Buffer(dtype, limits_of(dtype), size, len(self.tape.steps))
        if not made:
            buffer.outside = storage not in self._given
            with torch._C._DisableTorchDispatch():
                memory = memory_of(tensor)[: size * dtype.itemsize]
                buffer.initial = memory.to("cpu", copy=True).view(dtype)
                buffer.inexact = buffer.rounded_on_entry = not _counts(buffer.initial)
        self._buffers[key] = buffer, weakref.KeyedRef(storage, self._forget, key)
        self._forecast.values += size
        self.tape.buffers.append(buffer)
        return buffer

    def _forget(self, storage: Any) -> None:
        if known := self._buffers.pop(storage.key, None):
            self._forecast.values -= known[0].size

    def finished(self) -> Tape:
        self._buffers.clear()
        self.tape.finish()
        return self.tape

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if isinstance(function, torch._ops.HigherOrderOperator):
            self.refuse(function.name(), "hides its operators", "write it as a plain loop")
        operator, kwargs = operator_of(function), kwargs or {}
        with torch._C.DisableTorchFunction():
            if operator.composite:  # it arrives whole only in inference mode
                with self:
                    return function.decompose(*args, **kwargs)
            if function is aten.lift_fresh.default:
                self._given.add(args[0].untyped_storage())
            if operator.views:
                return function(*args, **kwargs)
            self._latest = operator.name
            if operator.random:
                self.refuse(operator.name, "is random", _UNRANDOM)
            if function is _AS_NUMBER and not self.looking and self.carries_rounding(args[0]):
                self.refuse(operator.name, "makes a Python number of a tensor", _STAY)
            if not operator.foreign:
                return self._run(operator, args, kwargs)
            generator, result = torch.get_rng_state(), self._run(operator, args, kwargs)
            if not torch.equal(generator, torch.get_rng_state()):  # it need not have the tag
                self.refuse(operator.name, "is random", _UNRANDOM)
            return result

    def _run(self, operator: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        tensors: list[Tensor] = []
        pattern, named = _pattern(args, tensors), {}
        if kwargs:
            named = {name: value for name, value in kwargs.items() if name not in _PLACEMENT}
            named = dict(zip(named, _pattern(named.values(), tensors), strict=True))
        operands = list(map(self.view, tensors))
        written = [
            each
            for at, name in operator.writes
            for each in tensors_among(args[at] if at < len(args) else kwargs.get(name))
        ]
        if any(self.view(each).buffer.outside for each in written):
            self.refuse(operator.name, "updates a tensor that is no argument", "pass that in")
        result = operator.function(*args, **kwargs)
        returned = [result] if type(result) is torch.Tensor else tensors_among(result)
        if operator.sized_by_values:
            if not any(limits_of(each.dtype) for each in returned):
                self.tape.jumps |= any(view.buffer.inexact for view in operands)
                return result  # such as positions, which then enter as constants
            operands = list(map(self._frozen, tensors, operands))
        results, changed, views = [], [], []
        for each in returned:
            known = len(self.tape.buffers)
            view = self.view(each, made=True)
            results.append(view if len(self.tape.buffers) > known else None)
            if results[-1]:
                changed.append(each)
                views.append(view)
        for each in written:
            changed.append(each)
            views.append(view := self._written(each))
            operands = [view if t is each else v for t, v in zip(tensors, operands, strict=True)]
        if operator.kind is Kind.EXPONENTIAL and changed:
            self._note_range(tensors[0], changed[0])
        if views and not operator.allocates:
            self._add(Step(operator, operands, results, pattern, named, views), operator, changed)
        return result

    def _note_range(self, argument: Tensor, exponential: Tensor) -> None:
        """A rate that overflows gives a step loop a decay of zero, and a chunked kernel NaN."""
        if exponential.numel() and argument.is_floating_point():
            self.tape.overflows |= self._overflowed and float(argument.min()) < -_ENDLESS
            self._overflowed |= float(exponential.max()) > _ENDLESS

    def _written(self, tensor: Tensor) -> View:
        view = self.view(tensor)
        buffer = view.buffer
        buffer.written = True
        size = tensor.untyped_storage().nbytes() // buffer.dtype.itemsize
        buffer.size = max(buffer.size, size)  # an `out` argument may have grown
        return view

    def _frozen(self, tensor: Tensor, view: View) -> View:
        """A mask as it is in this run, since it decides a shape."""
        return self.view(tensor.clone()) if view.dtype is torch.bool else view

    def _add(self, step: Step, operator: Operator, changed: list[Tensor]) -> None:
        """Decides how the step rounds."""
        first, operands, kind = step.changed[0], step.operands, operator.kind
        stored, inexact, floats = first.buffer.limits, False, 0
        for view in operands:
            inexact |= view.buffer.inexact
            floats += view.buffer.limits is not None
        if stored and operator.casts:
            source = operands[-1].buffer.limits
            kind = kind if source and source.roundoff <= stored.roundoff else Kind.ROUNDS
        if stored and kind is not Kind.MOVES and (inexact or not all(map(_counts, changed))):
            inexact, step.kind = True, kind
            step.site = self._sites.setdefault((operator.name, first.shape), len(self._sites))
        if stored and operator.takes_type and not floats:
            step.kwargs["dtype"] = first.dtype
        for view in step.changed:
            view.buffer.inexact |= inexact
        if floats == 2 and operator.name == "aten::mul":
            node = torch._C._current_autograd_node()
            step.slope = node is not None and node.name() == "ExpBackward0"
        step.slope |= operator.name == "aten::sigmoid_backward"
        step.normalised = operator.name == "aten::_softmax_backward_data"
        if inexact and floats and (operator.jumps or not step.changed[-1].buffer.limits):
            self.tape.jumps = True
        self.tape.steps.append(step)
        try:
            self._forecast.update(self.tape.steps)
        except BadInput as refusal:
            self._refusal.append(refusal)
            raise


class _Exits(TorchFunctionMode):  # type: ignore[misc]
    """Notices values that leave PyTorch, which the dispatcher never hears of."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function not in _WATCHED:
            return function(*args, **kwargs or {})
        recorder = self._recorder
        if function in _FROM_LISTS:
            listed = leaves("", [each for each in args if isinstance(each, list | tuple)])
            if any(torch.is_tensor(t) and recorder.carries_rounding(t) for _, t in listed):
                recorder.refuse(
                    "torch.tensor", "makes Python numbers of tensors", "use torch.stack"
                )
        elif function not in _LOOKS and recorder.carries_rounding(args[0]):
            if function in _EXITS:
                recorder.refuse(_EXITS[function], "takes values out of PyTorch", _STAY)
            wide = torch.promote_types(args[0].dtype, torch.float64)
            return args[0].detach().reshape(()).to(wide)  # it acts as the number, and is followed
        recorder.looking = function in _LOOKS
        try:
            return function(*args, **kwargs or {})
        finally:
            recorder.looking = False


def tensors_among(result: Any) -> list[Tensor]:
    if isinstance(result, _SEQUENCES):
        return [each for part in result for each in tensors_among(part)]
    return [result] if isinstance(result, torch.Tensor) else []


def _pattern(values: Iterable[Any], tensors: list[Tensor]) -> list[Any]:
    """The values with a placeholder for each tensor, which goes to `tensors`."""
    pattern: list[Any] = []
    for value in values:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
            value = OPERAND
        elif isinstance(value, _SEQUENCES):
            value = _pattern(value, tensors)
        pattern.append(value)
    return pattern


def _counts(values: Tensor) -> bool:
    """Whether all are small whole numbers, as positions and masks are. No type rounds those."""
    if not limits_of(values.dtype):
        return True
    if values.is_complex() or values.element_size() < 2:
        return False
    return bool(torch.equal(values.clamp(-_LARGEST_COUNT, _LARGEST_COUNT).round(), values))


@contextmanager
def unfused() -> Iterator[None]:
    """Has nn.LSTM, attention and compiled code run as plain operators, whose roundings show."""
    with ExitStack() as stack:
        for library in (torch.backends.mkldnn, torch.backends.cudnn):
            stack.callback(setattr, library, "enabled", library.enabled)
            library.enabled = False
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.enter_context(torch.jit.optimized_execution(False))
        yield
