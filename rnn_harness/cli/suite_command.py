"""The command `suite`: its flags, the choice of its cases, and its reports."""

import os
import shlex
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from ..host.resources import usable_cores
from ..kernels.simulated import fault_of, shows_its_fault
from ..reports.html.page import suite_page
from ..reports.junit import junit_chunks
from ..reports.suite_json import suite_json
from ..reports.suite_view import show_results
from ..reports.terminal import Terminal
from ..spec.case import Case, KernelOptions
from ..spec.cells import CELL, CELLS, DEFAULT_CELL
from ..spec.command import KERNEL_FLAGS, arguments, case_flags
from ..spec.declarations import AS_THE_DATA
from ..spec.errors import BadInput
from ..spec.function_case import COMMAND, AnyCase
from ..spec.layer import Layer, layer_options
from ..spec.options import Effect, Option, among, flag_of, options_of
from ..spec.own_cells.widths import sample_layer
from ..spec.values import SWITCH, ValueType, integer, text
from ..suite.cases.builtin import builtin_cases, spaces_for
from ..suite.cases.generated import MARK
from ..suite.cases.opt_in_options import ALL, OF_THE_DEVICE, OPT_IN, options_declared, options_named
from ..suite.cases.random_cases import random_cases
from ..suite.cases.selection import Filters, Selected, chosen_cells, is_listed, matches, picks
from ..suite.functions.planning import Plan, plan_in
from ..suite.results import Results
from ..suite.run import Suite, run_suite
from ..suite.running.pool import Pool
from ..suite.running.runner import KernelRunner
from ..suite.running.uncovered import Uncovered
from .function_cases import (
    DECLARATIONS,
    NAMING_FLAGS,
    USER_FLAGS,
    build_function_case,
    require_functions,
)
from .line_files import read_patterns, read_suite
from .outputs import EXIT_CODES, EXIT_INTERRUPTED, REPORT_FLAGS, Given, Outputs, stdout_taken
from .progress import progress_bar
from .syntax import FlagCommand

_BY_NAME = {flag.name: flag for flag in case_flags(DEFAULT_CELL)}
_SHARD = ValueType(
    "K/N",
    "K/N with K from 1 to N, such as 2/4",
    lambda word: tuple(map(int, word.split("/"))),
    lambda shard: len(shard) == 2 and 1 <= shard[0] <= shard[1],
)

# fmt: off
_SELECTION = (
    CELL._replace(repeatable=True,
        help="Only this cell, which may be your own. It is also the cell of a file's lines that "
        "name none."),
    Option("data-type", _BY_NAME["data-type"].type, "Only this type.", repeatable=True),
    Option("phase", _BY_NAME["phase"].type, "Only this phase.", repeatable=True),
    Option("name", text("PATTERN"), "Only names that contain this text or match this glob.",
        repeatable=True),
    Option("exclude", text("PATTERN"), "Leave out such names.", repeatable=True),
    Option("options", text("NAME"), "Add the cases of this option, as if the kernel declared it: "
        f"{', '.join(each.name for each in OPT_IN.values())}, or {ALL}.", repeatable=True),
    Option("random", integer(0, 100_000), "Add this many seeded random cases."),
    Option("shard", _SHARD, "Only the K-th of N equal shares."),
    Option("list", SWITCH, "Print the chosen cases, as a suite file, and run nothing."),
)
_RUNNING = (
    Option("jobs", integer(1, 1024), "Processes. Default: one for each core."),
    Option("expected-failures", text("FILE"), "Names or globs that must fail, one a line."),
    Option("max-skipped", integer(0), "Exit 3 if the kernel skips more cases than this. Those in "
        "which an ONNX runtime raised count too; without this flag, one of them is enough."),
    Option("no-shrink", SWITCH, "Report failures as they are."),
)
# fmt: on
_DEVICE = ("device-type", "ipus", "tiles-per-ipu", "bytes-per-tile", "inject-fault")
_FOR_EVERY_CASE = KERNEL_FLAGS + tuple(
    flag
    for name, flag in _BY_NAME.items()
    if flag.effect is Effect.PRECISION or flag.declares or name in ("seed", *_DEVICE)
)
_FOR_EVERY_CASE += tuple(o for o in options_of(Layer) if o.declares and o.name not in _BY_NAME)


def _for_functions_too(flag: Option) -> Option:
    if flag.field != "state_type":
        return flag
    wider = next(each.type for each in DECLARATIONS if each.field == flag.field)
    more = f"With --reference, {AS_THE_DATA} is each case's own type."
    return flag._replace(type=wider._replace(metavar=flag.type.metavar), help=f"{flag.help} {more}")


def command(name: str) -> FlagCommand:
    sections = {
        "Choosing cases": _SELECTION,
        "For every case": tuple(map(_for_functions_too, _FOR_EVERY_CASE)),
        "For a PyTorch function with its own reference": NAMING_FLAGS,
        "Running and reporting": (*_RUNNING, *REPORT_FLAGS),
    }
    return FlagCommand(
        name,
        sections,
        positional="file",
        callback=_run,
        options_metavar="[OPTIONS] [FILE]",
        help="Run the built-in cases, or a FILE with one argument list on each line.",
        epilog="Exit codes: 0 pass, 1 a failure or an unexpected pass, 2 bad input, "
        "3 inconclusive or too many skipped, 4 a case did not fit.",
    )


def _run(given: Given, outputs: Outputs) -> int:
    terminal = Terminal(stdout_taken(given))
    if "list" in given and (idle := among((*_RUNNING, *REPORT_FLAGS), given)):
        raise BadInput(f"--list runs nothing; drop it or {flag_of(next(iter(idle)))}")
    with closing(Pool(given.get("jobs", usable_cores()))) as pool:
        of_function = bool(among(NAMING_FLAGS, given))
        suite = (_of_function if of_function else _of_layers)(given, pool, outputs, terminal)
        if "list" not in given:
            return _judge(suite, pool, given, outputs, terminal)
    for case in suite.cases:
        words = case.words if case.layer is None else arguments(replace(case, user=KernelOptions()))
        terminal.say(shlex.join(words) + ("" if "file" in given else f"  # {case.name}"))
    return 0


def _of_function(given: Given, pool: Pool, outputs: Outputs, terminal: Terminal) -> Suite:
    require_functions(given)
    common = among((*USER_FLAGS, *DECLARATIONS, _BY_NAME["seed"]), given)
    applies = {*common, "file", *among((*_SELECTION, *_RUNNING, *REPORT_FLAGS), given)}
    for field in (f for f in given if f not in applies or f in ("cell", "options", "random")):
        raise BadInput(f"{flag_of(field)} is for a layer's suite, not with --reference; drop it")
    base = build_function_case(common)
    lines = _read_lines(given, terminal, common)
    outputs.begin([base, *lines])
    (planned,) = [Plan(lines, [])] if lines else pool.stream(plan_in, [(base, _filters(given))])
    no_match = BadInput("no case matches the filters; see the names with --list")
    cases, _, expected = _filtered(given, planned.cases, terminal.warn, no_match)
    return _shard(given, cases, expected)._replace(left_out=planned.left_out)


def _of_layers(given: Given, pool: Pool, outputs: Outputs, terminal: Terminal) -> Suite:
    options = options_named(given.get("options", ()))
    lines = _read_lines(given, terminal, among(_FOR_EVERY_CASE, given))
    makes_cases = "file" not in given or bool(given.get("random"))
    if options and not makes_cases:
        terminal.warn("--options adds nothing to a file's lines, without --random")
    user = KernelOptions(**among(KERNEL_FLAGS, given))
    if asks_kernel := makes_cases and bool(user.kernel):
        cells = chosen_cells(given.get("cell", ()))
        samples = [Case(sample_layer(cell.name), user=user) for cell in cells]
        outputs.begin([*lines, *samples])  # before the kernel can read any file
        options |= _declared(pool, samples[0], given, terminal)
    elif not (user.name or "list" in given):  # a list may be meant for any kernel
        options |= OF_THE_DEVICE
    suite = _choose(given, lines, options, terminal)
    if not (asks_kernel or "list" in given):
        outputs.begin(suite.cases)
    return suite._replace(requested=options if makes_cases else None)


def _declared(pool: Pool, case: Case, given: Given, terminal: Terminal) -> frozenset[str]:
    """Asks for the kernel's options in the pool, so that the import serves the cases too."""
    try:
        names = list(pool.stream(KernelRunner.declared_options, [case]))
        return options_declared(names, case.user.kernel)
    except BadInput as problem:
        if "list" not in given:
            raise
        # A list may be made where the kernel cannot run.
        terminal.warn(f"the list lacks any options that the kernel declares: {problem}")
        return frozenset()


def _judge(suite: Suite, pool: Pool, given: Given, outputs: Outputs, terminal: Terminal) -> int:
    stopped = None
    with closing(Results(len(suite.cases), given.get("max_skipped"))) as results:
        try:
            with progress_bar(f"{len(suite.cases)} cases") as advance:
                run_suite(suite, results, pool, lambda: advance(1 / results.planned))
        except KeyboardInterrupt:
            results.interrupted = True
        except BadInput as problem:  # the cases that have finished are still worth a report
            if not results.counts:
                raise
            results.interrupted, stopped = True, problem
        subject = KernelOptions(**among(KERNEL_FLAGS, given)).name or "the simulated device"
        title = f"{given.get('file', 'the built-in suite')} on {subject}"
        title += f" against {given['reference']}" if "reference" in given else ""
        outputs.report("json", suite_json(results))
        outputs.report("junit", junit_chunks(results.counts, results, results.interrupted))
        outputs.report("html", suite_page(title, results))
        show_results(terminal, title, results)
        if stopped:
            raise stopped
        return EXIT_INTERRUPTED if results.interrupted else EXIT_CODES[results.verdict]


def _filters(given: Given) -> Filters:
    return Filters(*(given.get(field, ()) for field in Filters._fields))


def _read_lines(given: Given, terminal: Terminal, common: Given) -> list[Any]:
    if "file" not in given:
        return []
    if given["file"] in CELLS and not os.path.exists(given["file"]):
        raise BadInput(f"there is no file {given['file']}; did you mean --cell {given['file']}?")
    filters = _filters(given)
    cell = filters.cell[0] if len(filters.cell) == 1 else DEFAULT_CELL
    cases = read_suite(given["file"], COMMAND if "reference" in given else cell, common)
    # Typed in the hope of setting a default, these flags would drop lines unnoticed.
    if dropped := len(cases) - len(list(Filters(*filters[:3]).select(cases))):
        terminal.warn(f"--cell, --data-type and --phase leave out {dropped} of the file's lines")
    return cases


def _choose(given: Given, lines: list[Case], options: frozenset[str], terminal: Terminal) -> Suite:
    warn, filters = terminal.warn, _filters(given)
    common, spaces = among(_FOR_EVERY_CASE, given), []
    if not given.keys() & {"kernel", "kernel_command", "file"}:
        for field in among(KERNEL_FLAGS, given):
            warn(f"{flag_of(field)} has no effect without a kernel of your own")
    if "file" in given:
        cases = list(lines)
    else:
        spaces = spaces_for(filters, common, options)
        cases = list(builtin_cases(spaces, filters, common, options, "expected_failures" in given))
        if cases and not cases[0].user.name:  # the simulated device keeps nothing from call to call
            cases = [replace(case, after=()) if case.after else case for case in cases]
    cases += random_cases(given.get("random", 0), common, options, *filters[:3])
    unrequested = () if "file" in given else OPT_IN.keys() - options
    cases, excluded, expected = _filtered(given, cases, warn, _no_match(filters, unrequested))
    for each in (flag for flag in _FOR_EVERY_CASE if flag.declares and flag.field in given):
        if all(each.field not in layer_options(c.layer.cell) or each.idle(c) for c in cases):
            warn(f"--{each.name} has no effect on any of the chosen cases")
    if "inject_fault" in given:
        if not (showing := list(filter(shows_its_fault, cases))):
            fault_of(cases[-1])  # raises, with what the fault needs
        cases = showing
    suite, (share, shares) = _shard(given, cases, expected), given.get("shard", (1, 1))
    names = {case.name for case in (*suite.cases, *excluded[share - 1 :: shares])}
    uncovered = [
        Uncovered(s, filters, names, (share, shares)) for s in spaces if "list" not in given
    ]
    return suite._replace(uncovered=uncovered)


def _filtered(
    given: Given, cases: list[Selected], warn: Callable[[str], None], no_match: BadInput
) -> tuple[list[Selected], list[Selected], list[str]]:
    """Returns the chosen cases, those that only --exclude left out, and the expected failures."""
    filters = _filters(given)
    expected = read_patterns(given["expected_failures"]) if "expected_failures" in given else []
    for pattern in expected:
        if not any(matches(case.name, pattern) for case in cases) and MARK not in pattern:
            warn(f"the expected failure {pattern!r} names no case")
    named = list(filters._replace(exclude=()).select(cases))
    if not (cases := list(filters.select(named))):
        raise no_match
    for flag in ("name", "exclude"):
        for pattern in getattr(filters, flag):
            if not any(picks(pattern, name) for name in (MARK, *(case.name for case in named))):
                warn(f"--{flag} {pattern!r} matches none of the chosen cases")
    return cases, [case for case in named if filters.excludes(case.name)], expected


def _shard(given: Given, cases: Sequence[AnyCase], expected: list[str]) -> Suite:
    share, shares = given.get("shard", (1, 1))
    if share > len(cases):
        raise BadInput(f"--shard {share}/{shares} is empty; use at most {len(cases)} shards")
    others = (case for at, case in enumerate(cases) if at % shares != share - 1)
    elsewhere = [case for case in others if is_listed(expected, case)]
    own = cases[share - 1 :: shares]
    return Suite(own, (), expected, "no_shrink" not in given, "html" in given, elsewhere)


def _no_match(filters: Filters, unrequested: Collection[str]) -> BadInput:
    """Suggests the options and the cells that --name mentions, and a suite has only on request."""
    mentioned = " ".join(filters.name)
    wanted = [o.name for field, o in OPT_IN.items() if field in unrequested and o.name in mentioned]
    cells = (name for name, cell in CELLS.items() if cell.opt_in and name not in filters.cell)
    hints = [f"add --options {','.join(wanted)}"] if wanted else []
    hints += [f"add --cell {name}" for name in cells if name in mentioned]
    advice = ", or ".join([*hints, "see the names with --list"])
    return BadInput(f"no case matches the filters; {advice}")
