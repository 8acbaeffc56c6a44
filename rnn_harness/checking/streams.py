"""What the check of a stream adds: its cuts, and the proof that its state crossed one."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, product

from ..data.packing import Run
from ..kernels.interface import Kernel
from ..spec.case import Case
from ..spec.errors import BadInput
from ..spec.findings import Finding
from ..spec.layer import cell_of
from ..spec.options import flag_of
from ..spec.streams import STREAM, UNCUT, blocks_of, default_cuts, obstacle, stream_fields
from ..spec.tensors import Role, having
from ..verdict.judge import judge

_CUTS_TRIED, _STEPS_TRIED = 3, 4  # a state may take a few steps to reach the output


def with_cuts(case: Case, kernel: Kernel) -> Case:
    """Spells out a stream's default cuts. Refuses cuts that the kernel would ignore."""
    layer, streams = case.layer, _is_stream(case, kernel)
    given = [field for call in (case, *case.after) for field in stream_fields(call.layer)]
    if given and case.user.name and not streams:  # with no name, the results are a file's
        raise BadInput(
            f"{flag_of(given[0])} is for a kernel from stream_kernel, and {case.user.name} takes "
            "whole sequences; drop it, or overrule a dump's with --cuts {} --other-stream none"
        )
    own, lacking = stream_fields(layer), obstacle(layer)
    if own and lacking:
        raise BadInput(f"{flag_of(own[0])} is for a stream, which has no {lacking}; drop one")
    if lacking or not (streams or own):
        return case
    return replace(case, layer=replace(layer, cuts=layer.cuts or default_cuts(layer.sequence_size)))


def _is_stream(case: Case, kernel: Kernel) -> bool:
    if case.user.kernel:
        from ..kernels.process.worker import Worker  # the device need not pay for the import

        if isinstance(kernel, Worker):
            kernel.start()
    options = getattr(kernel, "options", ())
    return isinstance(options, tuple | list) and STREAM in options


def untested_cuts(case: Case, runs: Sequence[Run]) -> list[Finding]:
    """The doubt about a passing stream, if one that lost its state would have passed too."""
    layer = case.layer
    if not layer.cuts:
        return []
    cuts = sorted(set(accumulate(blocks_of(layer))) - {0, layer.sequence_size})
    tries = list(product(reversed(runs), cuts[:_CUTS_TRIED]))
    if all(
        any(_fails_from_the_start(case, run, cut, from_zero) for run, cut in tries)
        for from_zero in (False, True)
    ):
        return []
    if cuts:
        doubt, remedy = Finding("state-unseen"), Finding("other-data")
    elif layer.sequence_size > 1:
        doubt, remedy = Finding("one-block-only"), Finding("lower", "--cuts")
    else:
        doubt, remedy = Finding("one-block-only"), Finding("use", "--sequence-size 2 or more")
    return [Finding("untested", "--cuts", doubt=doubt, remedies=[remedy])]


def _fails_from_the_start(case: Case, run: Run, cut: int, from_zero: bool) -> bool:
    """Whether the outputs after the cut are wrong for a sequence that begins there."""
    layer, output = case.layer, cell_of(case.layer).output.stem
    steps = min(_STEPS_TRIED, layer.sequence_size - cut)
    span, dropped = slice(cut, cut + steps), having(layer, Role.INITIAL) if from_zero else {}
    inputs = {name: array for name, array in run.inputs.items() if name not in dropped}
    inputs |= {name: inputs[name][span] for name in having(layer, Role.SEQUENCE)}
    short = replace(case, layer=replace(layer, sequence_size=steps, **UNCUT))
    window = Run(run.data, inputs, {output: run.outputs[output][span]})
    return judge(short, window).first_failure is not None
