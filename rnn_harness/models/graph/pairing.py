"""Finds which outputs of a model feed which of its inputs in the next call.

No file says so. Types and shapes rule pairs out, and names and then the dataflow rank the rest.
Every output is judged whatever it feeds, so a wrong guess changes only the values that are tried.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...spec.errors import BadInput
from ...spec.findings import Finding
from ..obstacles import Obstacle
from .flow import Flow, only_moves
from .structure import Graph, Port, describe, is_count

_AFFIX = re.compile(
    "[iont]|(in|out)(puts?)?|new|old|next|prev(ious)?|past|present|init(ial)?|final|last|updated"
)
_STATE_WORD = re.compile(
    "[hcs]|states?|caches?|hidden|cell|mem(ory)?|buf(fer)?|context|carry|prev(ious)?|past"
)
_BIASES = 2  # additions, by which the ways from the frame and from a state may differ


class Pairing(NamedTuple):
    pairs: dict[str, str]  # for an output, the input that it feeds
    doubts: list[Finding]


class _Link(NamedTuple):
    """A possible pair. The likelier one sorts first."""

    unlike: tuple[bool, ...]  # whether their stems differ; their words; and neither says "state"
    distance: float
    place: int  # of the input
    output: str
    input: str
    direct: bool  # the input reaches the output past every matmul, as a gated state does

    @property
    def named(self) -> bool:
        """Whether the input is called a state."""
        return not self.unlike[2]


def stated_pairs(graph: Graph, words: Sequence[str]) -> Pairing:
    """From the values of --state."""
    pairs: dict[str, str] = {}
    takes = {*graph.inputs, *graph.optional}
    for word in words if list(words) != ["none"] else ():
        cuts = ((word[:at], word[at + 1 :]) for at, letter in enumerate(word) if letter == "=")
        sides = ([graph.aliases.get(name, name) for name in cut] for cut in cuts)
        output, name = next(
            ((o, i) for o, i in sides if o in graph.outputs and i in takes), ("", "")
        )
        if not output:
            raise BadInput(
                f"--state {word} is not OUTPUT=INPUT; the model returns "
                f"{', '.join(graph.outputs)}, and takes {', '.join(graph.inputs)}"
            )
        if output in pairs or name in pairs.values():
            raise BadInput(f"--state names {output if output in pairs else name} twice; keep one")
        ports = graph.ports[output], graph.ports[name]
        if not _fits(*ports, loosely=True):
            raise BadInput(f"--state {word}: {' cannot feed '.join(map(describe, ports))}; drop it")
        pairs[output] = name
    return Pairing(pairs | dict(graph.kept), [])


def find_pairs(graph: Graph, flow: Flow) -> Pairing:
    inputs = [name for name in graph.inputs if name not in graph.kept.values()]
    inputs += _states_with_defaults(graph)
    tensors = [name for name in inputs if graph.ports[name].shape != ()]
    links = sorted(_links(graph, flow, inputs))
    matched = _matched(links)
    chosen = [link for link in matched if not _is_result(flow, link, matched)]
    # The first input is the frame, unless the names or the dataflow show that another one is.
    first = next((link for link in chosen if link.input in tensors[:1]), None)
    frames = set(tensors) - {link.input for link in chosen}
    shown = first and len(chosen) < len(matched) and not _rival(flow, first, links, chosen)
    if first and not (frames and (shown or not any(first.unlike[2:]))):
        enhanced = first.output if first.direct or not first.unlike[0] else None
        matched = _matched([k for k in links if k.input != first.input and k.output != enhanced])
        chosen = [link for link in matched if not _is_result(flow, link, matched)]

    rivals = {link: _rival(flow, link, links, chosen) for link in chosen}
    if all(r and r.input in tensors[:1] and all(link.unlike) for link, r in rivals.items()):
        chosen = []  # it may as well be a feed-forward model of two inputs
    left = [link for link in matched if link not in chosen and link.input not in tensors[:1]]
    doubtful = dict.fromkeys([*filter(None, map(rivals.get, chosen)), *left])
    pairs = {link.output: link.input for link in sorted(chosen, key=lambda link: link.place)}
    return Pairing(
        pairs | dict(graph.kept),
        [Finding("may-feed", link.output, input=link.input) for link in doubtful],
    )


def _states_with_defaults(graph: Graph) -> Iterator[str]:
    """Weights may be optional inputs too. So a state has to be named like an output, or be zero."""
    stems = list(filter(None, map(_stem, graph.outputs)))
    shapes = {graph.ports[output].shape or () for output in graph.outputs}
    for name in graph.optional:
        ranked = len(graph.ports[name].shape or ()) in map(len, shapes)
        if _stem(name) in stems or (says_state(name) and ranked and _is_zero(graph, name)):
            yield name


def _is_zero(graph: Graph, name: str) -> bool:
    try:
        return not graph.constants[name]().any()
    except Obstacle:  # which the case that needs it reports
        return False


def _links(graph: Graph, flow: Flow, inputs: Sequence[str]) -> Iterator[_Link]:
    reach = {name: flow.after([name]) for name in inputs}
    stems = {name: _stem(name) for name in (*inputs, *graph.outputs)}
    for place, name in enumerate(inputs):
        port, direct = graph.ports[name], flow.after([name], lambda edge: not edge.mixes)
        for output in (each for each in graph.outputs if each not in graph.kept):
            words = [[word for word in stems[each] if word.isalpha()] for each in (output, name)]
            akin = bool(words[0]) and words[0] == words[1]
            same = akin and stems[output] == stems[name]
            said = says_state(name), says_state(output)
            hinted = same or (said[0] and (said[1] or port.shape is not None))
            others = [reach[n][output] for n in inputs if n != name and output in reach[n]]
            distance = reach[name].get(output, math.inf)
            if distance == math.inf and 0 in others:
                distance = 0.5  # a copy of this frame, for the next one to read
            # Only a name tells a counter, or a state that takes nothing in or keeps nothing.
            counts = is_count(port.dtype)
            if not (same or ((others and not counts) and (distance < math.inf or any(said)))):
                continue
            if len(reach[name]) > 1 and _fits(graph.ports[output], port, loosely=hinted):
                unlike = not same, not akin, not said[0], not said[1]
                yield _Link(unlike, distance, place, output, name, output in direct)


def _words(name: str) -> list[str]:
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+", name)
    return [re.sub("^([hc])[inostxy]$", r"\1", word.lower()) for word in words]


def _stem(name: str) -> list[str]:
    return [word for word in _words(name) if not _AFFIX.fullmatch(word)]


def says_state(name: str) -> bool:
    return any(map(_STATE_WORD.fullmatch, _words(name)))


def _fits(output: Port, into: Port, loosely: bool) -> bool:
    """With `loosely`, what the file leaves unsaid may be anything."""
    if into.dtype is None or (output.dtype is not None and output.dtype != into.dtype):
        return False
    if output.shape is None or into.shape is None:
        return loosely
    sizes = [
        [n if isinstance(n, int) else None for n in port.shape or ()] for port in (output, into)
    ]
    if len(sizes[0]) != len(sizes[1]):
        return False
    # An exporter often leaves the rows open on one side only.
    unknown = (a != b and None in (a, b) for a, b in zip(*sizes, strict=True))
    clash = any(a != b and a and b for a, b in zip(*sizes, strict=True))
    known = (a or b or 0 for a, b, open in zip(*sizes, unknown, strict=True) if open)
    return not clash and (loosely or max(known, default=1) == 1)


def _matched(links: Sequence[_Link]) -> list[_Link]:
    chosen: list[_Link] = []
    for link in links:
        if not any(link.output == each.output or link.input == each.input for each in chosen):
            chosen.append(link)
    return chosen


def _is_result(flow: Flow, link: _Link, matched: Sequence[_Link]) -> bool:
    """Whether the input drives another state, of which the output is a readout.

    An enhanced frame is such, and has the shape of the frame that came in.
    """
    if link.named:
        return False
    reached = flow.after([link.input])
    states = [each.output for each in matched if each is not link and each.output in reached]
    own = flow.after(flow.before(states, only_moves), lambda edge: not (edge.mixes or edge.back))
    mixed = [edge.result for edge in flow.arithmetic(own) if edge.mixes]
    return link.output in flow.after(mixed, lambda edge: not edge.back)


def _rival(
    flow: Flow, link: _Link, links: Sequence[_Link], chosen: Sequence[_Link]
) -> _Link | None:
    """Another pair for this one's input or output, which is just as likely."""
    rank = link.unlike, link.distance
    settled = [each for each in chosen if (each.unlike, each.distance) < rank]
    paired = {each.input for each in chosen}
    sources = flow.before([link.output], only_moves).keys()

    def is_copy(output: str) -> bool:
        return not sources.isdisjoint(flow.before([output], only_moves))

    for other in links:
        if other is link or other.unlike != link.unlike:
            continue
        if any(other.input == each.input or other.output == each.output for each in settled):
            continue
        tied = other.distance == link.distance
        if other.output == link.output:
            near = other.direct >= link.direct and other.distance <= link.distance + _BIASES
            if tied if other.input in paired else near:
                return other
        elif other.input == link.input and tied and not is_copy(other.output):
            return other
    return None
