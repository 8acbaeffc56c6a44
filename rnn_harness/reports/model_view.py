"""A model's reports: those of a suite, and a line for each node."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rich.text import Text

from ..models.results import REAL, ModelResults, NodeFacts, cause_of
from ..spec.command import PROGRAM
from ..spec.findings import Findings
from ..spec.words import some_of
from ..suite.results import worst_of
from .html.markup import badge, tag
from .html.page import suite_page, table
from .sentences import word
from .suite_json import suite_json
from .terminal import STYLES, Terminal, plain_table
from .wording import (
    TIES,
    describe_counts,
    describe_device,
    describe_failure,
    describe_layer,
    percentage,
    printable,
    shows_a_tie,
)

_KEYS = ("operator", "inside", "data", "calls", "rests_on", "original")
_FROM_FLOAT = "from float"
_DISTANCE = (
    f"{_FROM_FLOAT}: how far the kernel's h lies from the float layer's, at most; in brackets, how "
    "far a correct int8 layer's does. Neither is part of the verdict"
)


def _distance(found: Findings) -> str:
    distance = found.from_float
    if not distance:
        return ""
    share = "" if distance.saturation is None else f"; saturation {distance.saturation:.2g}"
    return f"{distance.kernel:.2g} ({distance.quantiser:.2g}{share})"


def _layer(facts: NodeFacts, found: Findings) -> str:
    """Such as: LSTM in Loop, S=4 B=1 I=8 O=8, float, bidirectional."""
    if (layer := found.case.layer) is None:
        return word(found.case.heading)
    operator = layer.cell.upper() if layer.int8 else facts.operator  # its type says the rest
    parts = [" in ".join([operator, *reversed(facts.inside)])]
    if facts.read:
        parts += [describe_layer(layer)[0], layer.weight_type if layer.int8 else layer.data_type]
        parts += [flag for flag in ("bidirectional", "reverse") if getattr(layer, flag)]
    return ", ".join(parts)


def _original(facts: NodeFacts) -> str:
    """A layer's two directions go by one name."""
    names = facts.original
    return names[0] if names[1:] and names[1] == f"{names[0]} reverse" else ", ".join(names)


def _data(facts: NodeFacts) -> str:
    """Such as: real (3 calls), drawn."""
    calls = f" ({facts.calls:,} calls)" if facts.calls > 1 else ""
    return ", ".join(data + calls if data == REAL else data for data in facts.rests_on)


def _rows(results: ModelResults) -> tuple[list[str], list[list[str]]]:
    """The table's titles and cells, without empty columns. The second column has the verdicts."""
    rows = []
    for facts, (name, status, found, _) in zip(results.nodes, results, strict=False):
        rows.append(
            {
                "node": name,
                "verdict": status,
                ">of budget": percentage(worst_of(found)),
                _FROM_FLOAT: _distance(found),
                "layer": _layer(facts, found),
                "original": _original(facts),
                "judged on": _data(facts),
                "device": describe_device(found.device) if found.device else "",
            }
        )
    titles = [title for title in (rows[0] if rows else ()) if any(row[title] for row in rows)]
    return titles, [[row[title] for title in titles] for row in rows]


def _footnotes(titles: list[str], results: ModelResults) -> Iterator[str]:
    yield from map(word, results.notes)
    if _FROM_FLOAT in titles:
        yield _DISTANCE
    if any(shows_a_tie(found) for _, _, found, _ in results):
        yield TIES


def _warned(results: ModelResults) -> dict[str, list[str]]:
    """Each warning about a node, with all of the nodes that have it."""
    nodes = defaultdict(list)
    for name, _, found, _ in results:
        for warning in found.warnings:
            nodes[word(warning)].append(name)
    return nodes


def _blocks(results: ModelResults) -> Iterator[tuple[list[str], str, list[str]]]:
    """The nodes, the style and the lines for each cause, and then for the other warnings."""
    causes: dict[object, tuple[list[str], str, list[str]]] = {}
    for name, status, found, _ in results:
        if lines := describe_failure(found):
            if found.fitting and found.fitting.tried and not found.fitting.command:
                lines.append(f"Those are flags of `{PROGRAM} {found.case.layer.cell}`")
            key = tuple(lines) if found.device else cause_of(found)  # each size has its own remedy
            causes.setdefault(key, ([], STYLES[status], lines))[0].append(name)
    blocks = {}
    for names, style, lines in causes.values():
        shared = [f"These {len(names)} are alike. For {names[0]}:"] if names[1:] else []
        blocks[tuple(names)] = names, style, shared + lines
    for warning, names in _warned(results).items():
        blocks.setdefault(tuple(names), (names, "yellow", []))[2].append(f"warning: {warning}")
    yield from blocks.values()


def announce_failure(terminal: Terminal, found: Findings) -> None:
    """The table has to wait for every node and its diagnosis. This line need not."""
    terminal.interject(f"{found.case.name}: FAIL; searching for the cause", STYLES["fail"])


def show_model(terminal: Terminal, title: str, results: ModelResults) -> None:
    terminal.say(title, "bold")
    titles, rows = _rows(results)
    nodes = plain_table(*titles)
    for name, status, *cells in rows:
        verdict = Text(status.upper().replace("-", " "), STYLES[status])
        nodes.add_row(Text(name), verdict, *(Text(printable(cell)) for cell in cells))
    terminal.out.print(nodes)
    for line in _footnotes(titles, results):
        terminal.say(line)
    for names, style, lines in _blocks(results):
        terminal.say(f"\n{some_of(names)}", style)
        for line in lines:
            terminal.say(f"  {line}")
    for warning in results.warnings:
        terminal.warn(word(warning))
    terminal.say(f"\n{describe_counts(results.counts, results.planned)}")
    terminal.say(results.verdict.upper().replace("-", " "), STYLES[results.verdict])
    if results.interrupted:
        terminal.complain("interrupted; the reports hold the nodes that had finished")
    elif results.verdict == "fail":
        terminal.complain("Validation failed", STYLES["fail"])


def model_json(results: ModelResults) -> Iterator[str]:
    def node(position: int) -> dict[str, Any]:
        facts, found = results.nodes[position], results.result(position).findings
        own = {name: getattr(facts, name) for name in _KEYS}
        return {"node": own | {"layer": asdict(found.case.layer) if facts.read else None}}

    lines = {key: list(map(word, getattr(results, key))) for key in ("warnings", "notes")}
    return suite_json(results, {**lines, "states": results.states}, node)


def model_page(title: str, results: ModelResults) -> Iterator[str]:
    def nodes() -> Iterator[str]:
        titles, rows = _rows(results)
        cells = ([name, badge(status), *rest] for name, status, *rest in rows)
        yield from table([each.lstrip(">") for each in titles], cells)
        yield from (tag("p", line) for line in _footnotes(titles, results))
        yield from (tag("p", f"Warning: {word(warning)}") for warning in results.warnings)
        for warning, names in _warned(results).items():
            yield tag("p", f"Warning for {', '.join(names)}: {warning}")

    return suite_page(title, results, nodes())
