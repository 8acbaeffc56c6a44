"""The functions of the public API."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from typing import Any

from .checking.check import check_kernel
from .host.resources import check_host_memory
from .host.threads import one_blas_thread
from .kernels.adapters.stream_kernel import Opened, StreamKernel
from .kernels.interface import Kernel
from .kernels.lookup import find_kernel, require_extra
from .kernels.opening import InProcess, open_kernel
from .reports.report import Report, report_of
from .reports.wording import details_of
from .spec.case import Case, KernelOptions
from .spec.cells import name_of
from .spec.declarations import Declarations
from .spec.errors import BadInput, refuse_first
from .spec.findings import Findings
from .spec.function_case import AnyCase, FunctionCase, Functions
from .spec.layer import Layer
from .spec.options import options_of
from .spec.own_cells.public import Cell
from .suite.cases.builtin import builtin_cases, spaces_for
from .suite.cases.opt_in_options import options_named
from .suite.cases.random_cases import random_cases
from .suite.cases.selection import Filters
from .suite.running.runner import is_undecided

Function = Callable[..., Any]


def _check_case(kernel: Kernel | str, case: Case, timeout: float | None) -> Findings:
    check_host_memory(case)
    if isinstance(kernel, str):
        options = KernelOptions(kernel) if timeout is None else KernelOptions(kernel, None, timeout)
        with closing(open_kernel(options)) as worker:
            return check_kernel(replace(case, user=options), worker).findings
    if timeout is not None:
        raise BadInput("a timeout needs a separate process; name the kernel as 'file.py:function'")
    named = replace(case, user=KernelOptions(_spec_of(kernel)))
    return check_kernel(named, InProcess(kernel)).findings


@one_blas_thread()
def _judge(kernel: Kernel | str, case: Case, timeout: float | None) -> Findings:
    for attempt in case.attempts:
        found = _check_case(kernel, attempt, timeout)
        if not is_undecided(found):
            break
    return found


def _as_case(layer: Layer | Case, data_sets: Iterable[str], seed: int | None) -> Case:
    case = layer if isinstance(layer, Case) else Case(layer)
    seed = case.seed if seed is None else seed
    return replace(case, data_set=_words(data_sets) or case.data_set, seed=seed)


def _spec_of(kernel: Kernel) -> str:
    """The kernel's name for --kernel, or a placeholder if it has none."""
    name = getattr(kernel, "__qualname__", "<")
    if inspect.isfunction(kernel) and "<" not in name:
        return f"{inspect.getsourcefile(kernel)}:{name}"
    return "FILE.py:FUNCTION"


def _check_function(
    kernel: Function | str, reference: Function | str, args: Any, seed: int, declared: Declarations
) -> Findings:
    require_extra("torch", "torch", needed_by="a reference of your own")
    from .functions.arguments import drawn
    from .functions.check import check_function

    kernel, reference, args = (
        find_kernel(each) if isinstance(each, str) else each for each in (kernel, reference, args)
    )
    if not (callable(kernel) and callable(reference)):
        raise BadInput(
            "the kernel and the reference must be functions or modules; do not call them"
        )
    try:
        ready = drawn(args, seed)
    except NotImplementedError as problem:
        raise BadInput(f"args declines its own default sizes: {problem}") from problem
    return check_function(
        kernel, reference, ready, seed=seed, declared=declared, may_decline=False
    ).findings


def _findings(
    kernel: Function | str,
    layer: Layer | AnyCase | None,
    reference: Function | str | None,
    args: Any,
    data_sets: Iterable[str],
    seed: int | None,
    timeout: float | None,
    declarations: dict[str, Any],
) -> Findings:
    known = [each.field for each in options_of(Declarations)]
    for name in declarations.keys() - known:
        raise TypeError(f"unexpected keyword argument {name!r}; to declare: {', '.join(known)}")
    if isinstance(layer, FunctionCase):
        from .suite.functions.in_python import judge_case

        refuse_first({"data_sets is for a layer; here the data are args": data_sets})
        seed, declared = layer.seed if seed is None else seed, Declarations(**declarations)
        case = replace(layer, seed=seed, declared=declared)
        return judge_case(Functions(kernel, reference, args), case, timeout)
    if layer is not None:
        conflicts = {
            "give a layer, or reference and args; not both": (
                reference is not None or args is not None
            ),
            f"{', '.join(declarations)} belongs in the Layer": declarations,
        }
        refuse_first(conflicts)
        return _judge(kernel, _as_case(layer, data_sets, seed), timeout)
    if reference is None or args is None:
        raise BadInput("give a layer, or both reference and args")
    conflicts = {
        "data_sets is for a layer; here the data are args": data_sets,
        "a timeout needs a separate process; `rnn-harness suite` has one": timeout is not None,
    }
    refuse_first(conflicts)
    next(each for each in options_of(Case) if each.field == "seed").check(seed)
    return _check_function(kernel, reference, args, seed or 0, Declarations(**declarations))


def verify(
    kernel: Function | str,
    layer: Layer | AnyCase | None = None,
    *,
    reference: Function | str | None = None,
    args: Any = None,
    data_sets: Iterable[str] = (),
    seed: int | None = None,
    timeout: float | None = None,
    **declarations: Any,
) -> Report:
    """Judge a kernel on a layer, on one of `suite_cases()`, or against a reference in PyTorch.

    A function is called in this process. For a layer, a string is read as for --kernel, and runs in
    a process of its own, where a crash, or a call longer than `timeout` seconds, is only a failure.

    A `reference` has the kernel's signature. `args` is a tuple or a dict of their arguments, or a
    function that returns one. A kernel that is looser than it says so by `declarations`:
    operand_type, state_type, activation_error, flush_subnormals and chunk_size.
    """
    found = _findings(kernel, layer, reference, args, data_sets, seed, timeout, declarations)
    return report_of(found)


def assert_correct(
    kernel: Function | str,
    layer: Layer | AnyCase | None = None,
    *,
    reference: Function | str | None = None,
    args: Any = None,
    data_sets: Iterable[str] = (),
    seed: int | None = None,
    timeout: float | None = None,
    **declarations: Any,
) -> Report:
    """Like `verify`, but raises AssertionError unless the verdict is a pass.

    If the kernel raises NotImplementedError, this raises unittest.SkipTest, which pytest honours.
    So does a case that the suite would call undecided: one whose data cannot settle it.
    """
    __tracebackhide__ = True
    found = _findings(kernel, layer, reference, args, data_sets, seed, timeout, declarations)
    report = report_of(found)
    if report.unsupported or (found.case.tentative and is_undecided(found)):
        from unittest import SkipTest

        raise SkipTest(report.message)
    if report.verdict != "pass":
        raise AssertionError("\n".join(details_of(found)))
    return report


def suite_cases(
    *,
    cell: str | Cell | Iterable[str | Cell] = (),
    data_type: str | Iterable[str] = (),
    phase: str | Iterable[str] = (),
    name: str | Iterable[str] = (),
    options: str | Iterable[str] = (),
    random: int = 0,
    seed: int | None = None,
    int8: str | None = None,
    reference: Function | str | None = None,
    args: Any = None,
) -> list[Any]:
    """The built-in suite, in a fixed order, chosen as by the flags of `rnn-harness suite`.

    Pass each case to `verify` or `assert_correct`. `str(case)` is its name; `case.layer` its layer.
    With a `reference` and its `args`, they are the cases of a function, and have no layer.
    """
    cells = [cell] if isinstance(cell, str) or not isinstance(cell, Iterable) else cell
    filters = Filters(tuple(map(name_of, cells)), *map(_words, (data_type, phase, name)))
    filters.check()
    if reference is None and args is None:
        given = {"seed": seed, "int8": int8}
        common = {flag: value for flag, value in given.items() if value is not None}
        opted = options_named(_words(options), "options")
        cases: list[AnyCase] = [
            *builtin_cases(spaces_for(filters, common, opted), filters, common, opted),
            *random_cases(random, common, opted, *filters[:3]),
        ]
    else:
        conflicts = {
            "give both reference and args": reference is None or args is None,
            "cell, options, random and int8 are for a layer's suite": any(
                (filters.cell, options, random, int8)
            ),
        }
        refuse_first(conflicts)
        require_extra("torch", "torch", needed_by="a reference of your own")
        from .suite.functions.in_python import function_cases

        cases = [*function_cases(reference, args, filters, seed or 0)]
    if chosen := list(filters.select(cases)):
        return chosen
    raise BadInput(f"no case matches {filters}; see the names with `rnn-harness suite --list`")


def onnx_kernel(evaluate: Callable[[Any, dict[str, Any]], Iterable[Any]]) -> Kernel:
    """A kernel that runs each layer as ONNX models, with their weights as initializers.

    `evaluate(model, feeds)` takes an onnx.ModelProto and its inputs by name, and returns the
    graph's outputs in order. NotImplementedError skips the case. Another exception leaves it
    without a verdict.
    """
    if not callable(evaluate):
        raise BadInput(f"onnx_kernel takes a function of (model, feeds), not {evaluate!r}")
    require_extra("onnx", "onnx")
    from .kernels.adapters.onnx_kernel import OnnxKernel

    return OnnxKernel(evaluate)


def torch_kernel(forward: Kernel, device: Any = "cpu") -> Kernel:
    """A kernel of a PyTorch function, whose gradients come from autograd.

    `forward(layer, inputs)` gets tensors on the device, each in its own type and with its strides,
    and returns the forward results by name.
    """
    if not callable(forward):
        raise BadInput(f"torch_kernel takes a function of (layer, inputs), not {forward!r}")
    require_extra("torch", "torch")
    from .kernels.adapters.torch_kernel import TorchKernel

    return TorchKernel(forward, device)


def stream_kernel(opened: Opened) -> Kernel:
    """A forward kernel made of a library that keeps its own state between calls.

    `opened(layer, inputs)` gets the parameters and the initial states, and returns a function that
    takes a block of the sequences by name, time first, and returns that block's outputs by name.
    """
    if not callable(opened):
        raise BadInput(f"stream_kernel takes a function of (layer, inputs), not {opened!r}")
    return StreamKernel(opened)


def _words(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
