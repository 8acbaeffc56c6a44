"""The command `model`, which judges the recurrent nodes of a file."""

import shlex
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING

from ..kernels.lookup import require_extra
from ..kernels.opening import open_kernel
from ..kernels.process.worker import Worker
from ..models.judging import judge_node
from ..models.results import ModelResults
from ..models.subject import Setup
from ..reports.junit import junit_chunks
from ..reports.model_view import model_json, model_page, show_model
from ..reports.terminal import Terminal
from ..spec.case import Case, DeviceOptions, KernelOptions
from ..spec.command import DATA_FLAGS, KERNEL_FLAGS, PROGRAM, refuse_device_flags
from ..spec.errors import BadInput
from ..spec.findings import Finding
from ..spec.layer import Layer
from ..spec.options import Effect, Option, among, flag_of, options_of
from ..spec.values import text
from ..verdict.judge import Progress
from .outputs import EXIT_CODES, EXIT_INTERRUPTED, REPORT_FLAGS, Given, Outputs, stdout_taken
from .progress import progress_bar
from .syntax import FlagCommand

if TYPE_CHECKING:
    from ..models.onnx.reading import ModelFile
    from ..models.onnx.sites import Site

DEFAULT_KERNEL = "onnxruntime"
_SHARE_OF_READING = 0.15  # of the progress bar; and as much again for running the model
_NAMES_LISTED = 12

_BY_NAME = {o.name: o for record in (Layer, DeviceOptions) for o in options_of(record)}
_BY_NAME |= {each.name: each for each in (*DATA_FLAGS, *KERNEL_FLAGS)}


def _reworded(name: str, help: str) -> Option:
    return _BY_NAME[name]._replace(help=help, default=None)


# fmt: off
_INPUTS = Option("inputs", text("FILE"), "The model's inputs by name, as .npz. The model runs "
    "once, and each node is judged on the values that reach it, as well as on drawn ones.")
_NODE = Option("node", text("NAME"), "Only the node of this name.", repeatable=True)
_DRAWING = (
    _reworded("sequence-size", "Steps to draw. Default: the file's, or else 32."),
    _reworded("batch-size", "Rows to draw. Default: the file's, or else 2."),
    _reworded("seed", "For the drawn inputs."),
)
_KERNEL = (
    _reworded("kernel", "file.py:function, module:function, torch, torch:DEVICE, onnx.reference "
        f"or {DEFAULT_KERNEL}, the default. An ONNX runtime gets the file's own node."),
    *(flag for flag in KERNEL_FLAGS if flag.name != "kernel"),
)
_DUMP = Option("dump", text("FILE"), "Save one node's inputs, outputs and reference results as "
    ".npz, for --load.")
# fmt: on
_DECLARATIONS = tuple(
    flag
    for flag in options_of(Layer)
    if (flag.effect is Effect.PRECISION or flag.name in ("empty-rows", "state-type"))
    and flag.name != "accumulators-type"  # which is for gradients
)
_DEVICE = tuple(
    _BY_NAME[name]
    for name in ("compile-only", "device-type", "ipus", "tiles-per-ipu", "bytes-per-tile")
)


def command(name: str) -> FlagCommand:
    sections = {
        "Nodes and data": (_INPUTS, _NODE, *_DRAWING),
        "The kernel": (*_KERNEL, *_DECLARATIONS),
        "Simulated device": _DEVICE,
        "Output": (*REPORT_FLAGS, _DUMP),
    }
    return FlagCommand(
        name,
        sections,
        positional="file",
        callback=_run,
        options_metavar="FILE.onnx [OPTIONS]",
        help="Judge each RNN, LSTM, GRU, LinearAttention and DynamicQuantizeLSTM node of an ONNX "
        "file, with its real weights.",
        epilog="Exit codes: 0 pass, 1 a node failed, 2 bad input or no such node, 3 a node could "
        "not be judged, 4 a node did not fit.",
    )


def _run(given: Given, outputs: Outputs) -> int:
    terminal, case = Terminal(stdout_taken(given)), _common_case(given)
    require_extra("onnxruntime", "onnx", needed_by="reading a model")
    from ..models.onnx.reading import read_model
    from ..models.onnx.sites import find_sites

    with ExitStack() as stack:
        with progress_bar("judging the nodes") as advance:
            file = read_model(given["file"])
            sites = _chosen(find_sites(given["file"], file.model), given)
            outputs.begin([case], file.data_files)
            advance(_SHARE_OF_READING)
            results = stack.enter_context(closing(ModelResults(len(sites))))
            try:
                _judge(file, sites, case, given, results, outputs, advance)
            except KeyboardInterrupt:
                results.interrupted = True
        title = f"{given['file']} on {case.user.name or case.device.device_type}"
        outputs.report("json", model_json(results))
        outputs.report("junit", junit_chunks(results.counts, results, results.interrupted))
        outputs.report("html", model_page(title, results))
        show_model(terminal, title, results)
        return EXIT_INTERRUPTED if results.interrupted else EXIT_CODES[results.verdict]


def _common_case(given: Given) -> Case:
    """A case with the options of the kernel or the device. Each node brings its own layer."""
    if "file" not in given:
        raise BadInput(f"give a model file: {PROGRAM} model FILE.onnx")
    user, device = among(KERNEL_FLAGS, given), among(_DEVICE, given)
    if user.keys() & {"kernel", "kernel_command"}:
        refuse_device_flags(device)
    if "compile_only" in given:
        for field in among((*KERNEL_FLAGS, _DUMP, _BY_NAME["seed"]), given):
            raise BadInput(f"--compile-only runs no kernel; drop it or {flag_of(field)}")
        for field in among(_DRAWING, given) if "inputs" in given else ():
            raise BadInput(f"{flag_of(field)} is for drawn inputs; drop it or --inputs")
        return Case(Layer(), DeviceOptions(**device))
    for field in device:
        raise BadInput(f"{flag_of(field)} is for the simulated device; add --compile-only")
    if "kernel_command" not in user:
        user.setdefault("kernel", DEFAULT_KERNEL)
    return Case(Layer(), user=KernelOptions(**user))


def _chosen(sites: "list[Site]", given: Given) -> "list[Site]":
    names = [site.name for site in sites]
    listed = ", ".join(names[:_NAMES_LISTED]) + (" and more" if names[_NAMES_LISTED:] else "")
    for name in given.get("node", ()):
        if name not in names:
            raise BadInput(f"--node {name} names no recurrent node; the file has {listed}")
    chosen = [site for site in sites if site.name in given.get("node", names)]
    if "dump" in given and len(chosen) > 1:
        raise BadInput(f"--dump saves one node; choose it with --node, from {listed}")
    return chosen


def _repeat_command(given: Given, node: str) -> str:
    words = [PROGRAM, "model", given["file"]]
    for flag in (_INPUTS, *_DRAWING, *_KERNEL, *_DECLARATIONS, *_DEVICE):
        words += flag.words(given[flag.field]) if flag.field in given else []
    return shlex.join([*words, *([f"--node={node}"] if node[0] == "-" else ["--node", node])])


def _judge(
    file: "ModelFile",
    sites: "Sequence[Site]",
    case: Case,
    given: Given,
    results: ModelResults,
    outputs: Outputs,
    advance: Progress,
) -> None:
    from ..models.onnx.feeds import read_feeds
    from ..models.onnx.random_operands import DrawingFlags
    from ..models.onnx.sites import stateful_operators
    from ..models.onnx.subjects import with_constants, with_drawn_calls, with_real_calls

    if "node" not in given and (others := stateful_operators(file.model)):
        counted = [f"{count} {operator}" for operator, count in others.items()]
        results.warnings.append(Finding("stateful", operators=counted))
    if "inputs" in given:
        feeds, unused = read_feeds(given["inputs"], file.model.graph)
        if unused:
            results.warnings.append(Finding("not-inputs", names=unused))
    with ExitStack() as stack:
        kernel = stack.enter_context(closing(open_kernel(case.user))) if case.user.name else None
        if isinstance(kernel, Worker):
            kernel.start()  # a mistyped name should not wait for the model to run
        if "inputs" in given:
            subjects = iter(with_real_calls(file, sites, feeds))
        else:
            subjects = (with_constants(file, site, {}) for site in sites)
        drawing = DrawingFlags(**among(_DRAWING, given))
        advance(_SHARE_OF_READING)
        portion = (1 - 2 * _SHARE_OF_READING) / len(sites)
        setup = Setup(case, among(_DECLARATIONS, given), kernel, partial(_repeat_command, given))
        for subject in (with_drawn_calls(each, drawing) for each in subjects):
            facts, outcome = judge_node(setup, subject, lambda share: advance(share * portion))
            outputs.dump(outcome.findings, outcome.run)
            results.add_node(facts, outcome)
