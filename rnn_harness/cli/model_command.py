"""The command `model`, which judges the recurrent nodes of a file."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial

from ..checking.check import Outcome
from ..kernels.opening import open_kernel
from ..kernels.process.worker import Worker
from ..models.formats import FORMATS, Format, Source, format_of
from ..models.graph.judging import is_gap, judge_graph
from ..models.graph.recurrence import Recurrence, find_recurrence
from ..models.judging import judge_node
from ..models.original.judging import Original
from ..models.quantisers import quantiser_warnings
from ..models.recording import Recording, read_recording, write_frame
from ..models.results import ModelResults, NodeFacts
from ..models.selection import Selection, select
from ..models.subject import DrawingFlags, Setup
from ..reports.junit import junit_chunks
from ..reports.model_view import announce_failure, model_json, model_page, show_model
from ..reports.terminal import Search, Terminal
from ..spec.case import Case, DeviceOptions, KernelOptions
from ..spec.command import DATA_FLAGS, KERNEL_FLAGS, PROGRAM, refuse_device_flags
from ..spec.errors import BadInput
from ..spec.findings import Finding, Findings
from ..spec.layer import Layer
from ..spec.options import Effect, Option, among, flag_of, options_of
from ..spec.values import SWITCH, text
from ..verdict.judge import Progress
from .conversions import FORM_FLAGS, ORIGINAL_FLAGS, form_of, original_layers
from .outputs import EXIT_CODES, EXIT_INTERRUPTED, REPORT_FLAGS, Given, Outputs, stdout_taken
from .progress import progress_bar
from .searching import attempt
from .syntax import FlagCommand

_SHARE_OF_READING = 0.15  # of the progress bar; and as much again for running the model
_SHARE_OF_A_GRAPH = 0.8  # of the rest

_BY_NAME = {o.name: o for record in (Layer, DeviceOptions) for o in options_of(record)}
_BY_NAME |= {each.name: each for each in (*DATA_FLAGS, *KERNEL_FLAGS)}


def _reworded(name: str, help: str) -> Option:
    return _BY_NAME[name]._replace(help=help, default=None)


# fmt: off
_INPUTS = Option("inputs", text("FILE"), "The model's inputs by name, as .npz. They are judged "
    "as well as drawn ones. A stream's may have a first axis of frames, and need no state.")
_STATE = Option("state", text("OUTPUT=INPUT"), "This output feeds that input in the next call. "
    "Give every pair, or `none`. Default: they are found.", repeatable=True)
_NODE = Option("node", text("NAME"), "Only the node of this name, or `graph`.", repeatable=True)
_FUSED_ONLY = Option("fused-only", SWITCH, "Leave the graph out: for a kernel of layers.")
_DRAWING = (
    _reworded("sequence-size", "Steps or frames to draw. Default: the file's, or else 32."),
    _reworded("sequence-size", "A frame's length, if the file leaves it open. Default: one that "
        "the model takes.")._replace(name="frame-size", stored_as="frame_size"),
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
    ".npz, for --load. Of the graph, it saves one frame, for --inputs.")
# fmt: on
_DECLARATIONS = (
    _reworded("data-type", "Declare that the runtime computes a float file in this type."),
    *(
        flag
        for flag in options_of(Layer)
        if (flag.effect is Effect.PRECISION or flag.name in ("empty-rows", "state-type"))
        and flag.name != "accumulators-type"  # which is for gradients
    ),
)
_RUNNING = (*KERNEL_FLAGS, *FORM_FLAGS, *ORIGINAL_FLAGS, _DUMP, _BY_NAME["seed"])
_DEVICE = tuple(
    _BY_NAME[name]
    for name in ("compile-only", "device-type", "ipus", "tiles-per-ipu", "bytes-per-tile")
)


def command(name: str) -> FlagCommand:
    sections = {
        "Nodes and data": (_INPUTS, _STATE, _NODE, _FUSED_ONLY, *_DRAWING),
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
        help="Judge a model's recurrences, with its real weights: each fused node, such as an "
        "LSTM, and the graph if that carries a state in a loop or from call to call.",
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
            recurrence = find_recurrence(source.graph, given.get("state", ()))
            # The simulated device has only fused layers.
            fused_only = given.get("fused_only") or ("compile_only" in given and source.nodes)
            asked = given.get("node", ())
            chosen = select(given["file"], source, recurrence, asked, bool(fused_only))
            if "dump" in given:
                chosen.to_dump()
            outputs.begin([case], source.data_files)
            advance(_SHARE_OF_READING)
            results = stack.enter_context(closing(ModelResults(len(chosen.names))))
            try:
                _judge(source, recurrence, chosen, case, given, results, outputs, advance)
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


def _repeat_command(given: Given, node: str) -> str:
    words = [PROGRAM, "model", given["file"]]
    flags = _INPUTS, *ORIGINAL_FLAGS, *_DRAWING, *_KERNEL, *FORM_FLAGS, *_DECLARATIONS, *_DEVICE
    for flag in (*flags, _STATE):
        words += flag.words(given[flag.field]) if flag.field in given else []
    return shlex.join([*words, *([f"--node={node}"] if node[0] == "-" else ["--node", node])])


def _judge(
    source: Source,
    recurrence: Recurrence,
    chosen: Selection,
    case: Case,
    given: Given,
    results: ModelResults,
    outputs: Outputs,
    advance: Progress,
) -> None:
    results.warnings += [] if "node" in given else source.warnings()
    results.warnings += recurrence.pairing.doubts + chosen.warnings
    results.states = pairs = recurrence.pairing.pairs
    if "frame_size" in given and not chosen.graph:
        results.warnings.append(Finding("idle", "frame-size", reason="it is for a whole graph"))
    results.warnings += quantiser_warnings(source.graph) if case.user.name and chosen.nodes else []
    layers, real = original_layers(given, results.notes), None
    if "inputs" in given:
        real, unused = read_recording(
            given["inputs"], source.graph, pairs, source.fitted, source.keeps_state
        )
        if unused:
            results.warnings.append(Finding("not-inputs", names=unused))
        if chosen.graph and pairs and len(real.frames) == 1 and not real.starts_warm:
            results.warnings.append(Finding("one-frame"))
    with ExitStack() as stack:
        kernel = stack.enter_context(closing(open_kernel(case.user))) if case.user.name else None
        if isinstance(kernel, Worker):
            kernel.start()  # a mistyped name should not wait for the model to run
        run_search = _searcher(Terminal(), results)
        repeat, form = partial(_repeat_command, given), form_of(given, source, kernel)
        setup = Setup(case, among(_DECLARATIONS, given), kernel, repeat, form, run_search)
        graph_is_optional = not recurrence.spelled_out and "node" not in given
        if form and chosen.graph and chosen.nodes and graph_is_optional:
            results.warnings.append(Finding("nodes-only", why="this kernel takes layers"))
            chosen = chosen._replace(graph="")
            results.planned = len(chosen.nodes)
        fed = [Finding("feeds", output, input=name) for output, name in pairs.items()]
        if fed and (chosen.graph or "inputs" in given):
            results.notes.insert(0, Finding("states", pairs=fed))
        advance(_SHARE_OF_READING)
        drawing = DrawingFlags(**among(_DRAWING, given))
        nonlinearity = given.get("nonlinearity_type", "")
        original = Original(layers, nonlinearity, recurrence, drawing, real) if layers else None
        for facts, outcome in _cases(source, recurrence, chosen, setup, real, drawing, advance):
            if graph_is_optional and is_gap(outcome.findings):
                results.warnings.append(Finding("nodes-only", why=outcome.findings.reason))
                results.planned -= 1
                continue
            facts = original.compare(facts, outcome) if original else facts
            if "dump" in given and outcome.findings.case.name == chosen.to_dump():
                _dump(given, outputs, outcome)
            results.add_node(facts, outcome)
            if results.interrupted:
                return
    if original and "node" not in given:
        original.list_left_over(results, case)


def _searcher(terminal: Terminal, results: ModelResults) -> Callable[[Findings, Search], None]:
    """Ctrl-C in a search keeps the node's failure, but ends the run: the kernel may be mid-call."""
    announced = set()  # real and drawn calls each have a search

    def run_search(found: Findings, search: Search) -> None:
        if found.case.name not in announced:
            announced.add(found.case.name)
            announce_failure(terminal, found)
        results.interrupted |= isinstance(attempt(search, found), KeyboardInterrupt)

    return run_search


def _dump(given: Given, outputs: Outputs, outcome: Outcome) -> None:
    if outcome.run and outcome.findings.case.layer is None:
        arrays = outcome.run.inputs | outcome.run.outputs
        outputs.write("dump", given["dump"], partial(write_frame, arrays))
    else:
        outputs.dump(outcome.findings, outcome.run)


def _cases(
    source: Source,
    recurrence: Recurrence,
    chosen: Selection,
    setup: Setup,
    real: Recording | None,
    drawing: DrawingFlags,
    advance: Progress,
) -> Iterator[tuple[NodeFacts, Outcome]]:
    """The graph comes first, since recording what reaches the nodes takes the model apart."""
    left = 1 - 2 * _SHARE_OF_READING
    if chosen.graph:
        most = left * (_SHARE_OF_A_GRAPH if chosen.nodes else 1)
        progress = lambda share: advance(share * most)  # noqa: E731
        yield judge_graph(chosen.graph, source, recurrence, setup, real, drawing, progress)
        left -= most
    for subject in source.subjects(chosen.nodes, setup, real, drawing) if chosen.nodes else ():
        yield judge_node(setup, subject, lambda share: advance(share * left / len(chosen.nodes)))
