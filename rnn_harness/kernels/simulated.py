"""The simulated device, behind the same interface as any other kernel."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..device.compiler.lowering import CompileOptions, compile_graph
from ..device.compiler.memory import Memory
from ..device.compiler.planner import DEFAULT_MEMORY_PROPORTION
from ..device.compiler.program import Program
from ..device.engines import engine_for
from ..device.engines.interpreter import iterations
from ..device.engines.origins import Origin, OriginEngine
from ..device.ir.formats import FORMATS
from ..device.models.blueprint import Blueprint
from ..device.models.cells import CELLS
from ..device.models.layers import LayerGraph, build_layer
from ..spec.case import Case
from ..spec.command import PROGRAM
from ..spec.errors import BadInput
from ..spec.findings import DeviceSummary, Finding, Findings
from ..spec.layer import Layer, cell_of, layer_options
from ..spec.options import flag_of
from ..spec.streams import stream_fields
from ..spec.tensors import Array, Arrays, Role, having, outputs_of, suffixes, trace_suffixes
from .support import Support

if TYPE_CHECKING:
    from ..device.faults import Fault

# An option reaches the device as a field of its Blueprint, or through `blueprint` below.
_TRANSLATED = ("with_real_time_steps", "packed")
_IMPLIED = (  # by the tensors
    *("no_input_weights", "bidirectional", "num_layers", "final_state_gradients"),
    *("peepholes", "recurrent_bias", "with_attention", "update_rule"),
)
SUPPORT = Support(
    "the simulated device", Blueprint._fields + _TRANSLATED + _IMPLIED, {cell: {} for cell in CELLS}
)


class Compiled(NamedTuple):
    layer_graph: LayerGraph
    program: Program
    memory: Memory


class DoesNotFit(Exception):
    pass


class SimulatedDevice:
    """`compiled` is the program that last ran, or else the one that the flags describe."""

    def __init__(self, case: Case, emit_gates: bool = False) -> None:
        self.case, self.emit_gates = case, emit_gates
        self.on_progress: Callable[[float], None] = lambda share: None
        self.lengths = case.layer.lengths if case.layer.packed else None
        self.fault = fault_of(case)
        self.compiled = self._compile()

    def _compile(self) -> Compiled:
        fault, spec = self.fault, blueprint(self.case, self.lengths, self.emit_gates)
        layer_graph = build_layer(fault.blueprint(spec) if fault else spec)
        graph = fault.graph(layer_graph) if fault else layer_graph.graph
        program = compile_graph(graph, self.case.device.target, compile_options(self.case))
        program = fault.program(program) if fault else program
        return Compiled(layer_graph, program, Memory(program))

    def prepare(self, inputs: Mapping[str, Array]) -> None:
        """Packed input fixes the graph's shapes, so other lengths need another program."""
        lengths = tuple(np.diff(inputs["offsets"]).tolist()) if "offsets" in inputs else None
        if lengths != self.lengths:
            self.lengths = lengths
            self.compiled = self._compile()

    def __call__(self, layer: Layer, inputs: Mapping[str, Array]) -> Arrays:
        self.prepare(inputs)
        layer_graph, program, memory = self.compiled
        if memory.fit == "does-not-fit":
            raise DoesNotFit
        engine = engine_for(program, layer.rounding == "stochastic", self.case.data_seed)
        share = 1 / (iterations(program.graph) * self.case.device.runs)
        engine.on_iteration = lambda: self.on_progress(share)
        engine.load(layer_graph.feed(inputs))
        for _ in range(self.case.device.runs - 1):
            engine.run()
        return layer_graph.collect(engine.run())

    def idle_flags(self) -> list[Finding]:
        """Warnings for flags of the layer that matter to other kernels, but not to the device."""
        if self.case.layer.partials_type == "float" or self.compiled.program.plans:
            return []
        reason = "the device has no matmul for this cell, though the budget allows for one"
        return [Finding("idle", "partials-type", reason=reason)]

    def origin(self, tensor: str, index: tuple[int, ...]) -> Origin:
        """The tiles that computed one element of an output."""
        engine = OriginEngine(self.compiled.program)
        return engine.trace(int(self.compiled.layer_graph.collect(engine.run())[tensor][index]))


def require_cell(name: str) -> None:
    if name not in SUPPORT.cells:
        raise BadInput(
            f"the simulated device cannot run {name}; test a kernel of your own on it: "
            f"{PROGRAM} {shlex.quote(name)} --sequence-size 8 --kernel FILE.py:FUNCTION"
        )


def blueprint(case: Case, packed_lengths: tuple[int, ...] | None, emit_gates: bool) -> Blueprint:
    layer, device = case.layer, case.device
    require_cell(layer.cell)
    for field in stream_fields(layer):
        raise BadInput(f"{flag_of(field)} is for a stream; give a stream_kernel with --kernel")
    try:
        SUPPORT.require(layer)
    except NotImplementedError as problem:
        raise BadInput(f"{problem}; test a kernel of your own with --kernel") from None
    fields = {name: getattr(layer, name) for name in Blueprint._fields if hasattr(layer, name)}
    fields["state_type"] = getattr(layer, cell_of(layer).states[0].type_field)
    fields |= {name: FORMATS[fields[name]] for name in fields if name.endswith("_type")}
    results = (t for t in outputs_of(layer).values() if t.role not in (Role.TRACE, Role.PARAMETER))
    return Blueprint(
        **fields,
        sequence_shapes={name: t.row_shape for name, t in having(layer, Role.SEQUENCE).items()},
        state_shapes={t.slot.stem: t.row_shape for t in having(layer, Role.FINAL).values()},
        result_shapes={t.name: t.row_shape for t in results},
        parameters={(t.stem, t.suffix): t.shape for t in having(layer, Role.PARAMETER).values()},
        suffixes=suffixes(layer),
        trace_suffixes=trace_suffixes(layer),
        masked=layer.has_lengths and not layer.packed,
        packed_lengths=packed_lengths,
        pre_weight_input=device.pre_weight_input,
        steps_per_wu=device.wu_group,
        recompute_cell=device.recomputation_mode == "cellAndTanh",
        emit_gates=emit_gates,
    )


def fault_of(case: Case) -> "Fault | None":
    name = case.device.inject_fault
    if name is None:
        return None
    from ..device.faults import FAULTS

    if name not in FAULTS:
        raise BadInput(f"--inject-fault must be one of {', '.join(FAULTS)}; not {name!r}")
    spec = blueprint(case, case.layer.lengths if case.layer.packed else None, emit_gates=False)

    def sound_program() -> Program:
        return compile_graph(build_layer(spec).graph, case.device.target, compile_options(case))

    if lacking := FAULTS[name].lacking(spec, case.device.target, sound_program):
        raise BadInput(f"--inject-fault {name} would change nothing here; it needs {lacking}")
    return FAULTS[name]


def shows_its_fault(case: Case) -> bool:
    """Whether the planted fault, if any, changes this case. A suite runs only such cases."""
    try:
        fault_of(case)
    except BadInput:
        return False
    return True


def compile_options(case: Case) -> CompileOptions:
    proportion = case.device.available_memory_proportion
    return CompileOptions(
        memory_proportion=DEFAULT_MEMORY_PROPORTION if proportion is None else proportion,
        shards=None if case.device.device_type == "Cpu" else case.device.shards,
    )


def summarise(program: Program, memory: Memory) -> DeviceSummary:
    peaks = memory.peaks.tolist()
    used = sum(peak > 0 for peak in peaks)
    return DeviceSummary(program.cycles, used, max(peaks), sum(peaks), memory.fit)


def _sizes_to_lower(layer: Layer) -> Iterator[str]:
    for field in ("sequence_size", "batch_size", *cell_of(layer).widths):
        least = layer_options(layer.cell)[field].multiple_of
        if not least or getattr(layer, field) > getattr(layer, least):
            yield flag_of(field)


def note_fit(findings: Findings, program: Program, memory: Memory) -> None:
    """Add the device's figures; and if the fullest tile is too full, or nearly, what to change."""
    findings.device = summarise(program, memory)
    if memory.fit == "fits":
        return
    tile, target = memory.fullest_tile, program.target
    contents = memory.contents(tile)
    higher, (*lower, width) = ["--bytes-per-tile"], _sizes_to_lower(findings.case.layer)
    if 2 * np.count_nonzero(memory.peaks) > target.tiles:  # else more tiles would only stand idle
        higher.insert(0, "--tiles-per-ipu" if target.tiles_per_ipu < 1472 else "--ipus")
    if program.plans and contents[0][0].startswith("temporaries"):
        lower.insert(0, "--available-memory-proportion")
    sizes = {"needs": int(memory.peaks[tile]), "holds": target.bytes_per_tile}
    largest = [f"{name} {size:,}" for name, size in contents[:3]]
    problem = Finding(
        "too-full", tile=tile, largest=largest, higher=higher, lower=lower, width=width, **sizes
    )
    if memory.fit == "marginal":
        findings.warnings.append(Finding("marginal", problem=problem))
    else:
        findings.verdict, findings.reason = "does-not-fit", problem
