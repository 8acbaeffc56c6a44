"""The command `model`, which judges the recurrent nodes of a file."""

import shlex
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial

from ..kernels.opening import open_kernel
from ..kernels.process.worker import Worker
from ..models.formats import FORMATS, Format, Source, format_of
from ..models.judging import judge_node
from ..models.recording import read_recording
from ..models.results import ModelResults
from ..models.subject import DrawingFlags, Setup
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
from .conversions import FORM_FLAGS, ORIGINAL_FLAGS, form_of, original_of
from .outputs import EXIT_CODES, EXIT_INTERRUPTED, REPORT_FLAGS, Given, Outputs, stdout_taken
from .progress import progress_bar
from .syntax import FlagCommand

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
        f"or the format's default, {' or '.join(each.default_kernel for each in FORMATS)}. "
        "A runtime of the file's format gets the file's own nodes."),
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
_RUNNING = (*KERNEL_FLAGS, *FORM_FLAGS, *ORIGINAL_FLAGS, _DUMP, _BY_NAME["seed"])
_DEVICE = tuple(
    _BY_NAME[name]
    for name in ("compile-only", "device-type", "ipus", "tiles-per-ipu", "bytes-per-tile")
)


def command(name: str) -> FlagCommand:
    sections = {
        "Nodes and data": (_INPUTS, _NODE, *_DRAWING),
        "The export": ORIGINAL_FLAGS,
        "The kernel": (*_KERNEL, *FORM_FLAGS, *_DECLARATIONS),
        "Simulated device": _DEVICE,
        "Output": (*REPORT_FLAGS, _DUMP),
    }
    return FlagCommand(
        name,
        sections,
        positional="file",
        callback=_run,
        options_metavar=f"{'|'.join(f'FILE{each.suffix}' for each in FORMATS)} [OPTIONS]",
        help="Judge each RNN, LSTM, GRU, LinearAttention and DynamicQuantizeLSTM node of an ONNX "
        "file, with its real weights.",
        epilog="Exit codes: 0 pass, 1 a node failed, 2 bad input or no such node, 3 a node could "
        "not be judged, 4 a node did not fit.",
    )


def _run(given: Given, outputs: Outputs) -> int:
    if "file" not in given:
        raise BadInput(f"give a model file: {PROGRAM} model FILE.onnx")
    terminal, format = Terminal(stdout_taken(given)), format_of(given["file"])
    case = _common_case(given, format)
    with ExitStack() as stack:
        with progress_bar("judging the nodes") as advance:
            source = format.open(given["file"])
            names = _chosen(source, given)
            outputs.begin([case], source.data_files)
            advance(_SHARE_OF_READING)
            results = stack.enter_context(closing(ModelResults(len(names))))
            try:
                _judge(source, names, case, given, results, outputs, advance)
            except KeyboardInterrupt:
                results.interrupted = True
        title = f"{given['file']} on {case.user.name or case.device.device_type}"
        outputs.report("json", model_json(results))
        outputs.report("junit", junit_chunks(results.counts, results, results.interrupted))
        outputs.report("html", model_page(title, results))
        show_model(terminal, title, results)
        return EXIT_INTERRUPTED if results.interrupted else EXIT_CODES[results.verdict]


def _common_case(given: Given, format: Format) -> Case:
    """A case with the options of the kernel or the device. Each node brings its own layer."""
    user, device = among(KERNEL_FLAGS, given), among(_DEVICE, given)
    if user.keys() & {"kernel", "kernel_command"}:
        refuse_device_flags(device)
    if "compile_only" in given:
        for field in among(_RUNNING, given):
            raise BadInput(f"--compile-only runs no kernel; drop it or {flag_of(field)}")
        for field in among(_DRAWING, given) if "inputs" in given else ():
            raise BadInput(f"{flag_of(field)} is for drawn inputs; drop it or --inputs")
        return Case(Layer(), DeviceOptions(**device))
    for field in device:
        raise BadInput(f"{flag_of(field)} is for the simulated device; add --compile-only")
    if "kernel_command" not in user:
        user.setdefault("kernel", format.default_kernel)
    return Case(Layer(), user=KernelOptions(**user))


def _chosen(source: Source, given: Given) -> list[str]:
    if not (names := source.nodes):
        raise BadInput(f"{given['file']} has no {source.nothing_found()}")
    listed = ", ".join(names[:_NAMES_LISTED]) + (" and more" if names[_NAMES_LISTED:] else "")
    for name in given.get("node", ()):
        if name not in names:
            raise BadInput(f"--node {name} names no recurrent node; the file has {listed}")
    chosen = [name for name in names if name in given.get("node", names)]
    if "dump" in given and len(chosen) > 1:
        raise BadInput(f"--dump saves one node; choose it with --node, from {listed}")
    return chosen


def _repeat_command(given: Given, node: str) -> str:
    words = [PROGRAM, "model", given["file"]]
    flags = _INPUTS, *ORIGINAL_FLAGS, *_DRAWING, *_KERNEL, *FORM_FLAGS, *_DECLARATIONS, *_DEVICE
    for flag in flags:
        words += flag.words(given[flag.field]) if flag.field in given else []
    return shlex.join([*words, *([f"--node={node}"] if node[0] == "-" else ["--node", node])])


def _judge(
    source: Source,
    names: Sequence[str],
    case: Case,
    given: Given,
    results: ModelResults,
    outputs: Outputs,
    advance: Progress,
) -> None:
    if "node" not in given:
        results.warnings += source.warnings()
    original, real = original_of(given, source, results.notes), None
    if "inputs" in given:
        real, unused = read_recording(given["inputs"], source.graph, {}, source.fitted)
        if unused:
            results.warnings.append(Finding("not-inputs", names=unused))
    with ExitStack() as stack:
        kernel = stack.enter_context(closing(open_kernel(case.user))) if case.user.name else None
        if isinstance(kernel, Worker):
            kernel.start()  # a mistyped name should not wait for the model to run
        drawing = DrawingFlags(**among(_DRAWING, given))
        advance(_SHARE_OF_READING)
        portion = (1 - 2 * _SHARE_OF_READING) / len(names)
        repeat, form = partial(_repeat_command, given), form_of(given, source, kernel)
        setup = Setup(case, among(_DECLARATIONS, given), kernel, repeat, form)
        for subject in source.subjects(names, setup, real, drawing):
            facts, outcome = judge_node(setup, subject, lambda share: advance(share * portion))
            facts = original.compare(facts, outcome) if original else facts
            outputs.dump(outcome.findings, outcome.run)
            results.add_node(facts, outcome)
    if original and "node" not in given:
        original.list_left_over(results, case)
