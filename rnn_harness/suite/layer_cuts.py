"""How a stream's cuts shrink, and what a failure needs of them. The default cuts are plainest."""

from collections.abc import Iterable, Iterator
from typing import Any

from ..spec.findings import Finding
from ..spec.layer import Layer
from ..spec.streams import INTERLEAVED, Cuts, blocks_of, cuts_for, default_cuts

_MANY = 16  # steps in a block, or calls


def features(layer: Layer) -> list[tuple[str, str]]:
    """What a fault could need of the stream, each with its flag."""
    blocks = blocks_of(layer) if layer.cuts else (1,)
    has = {
        ("cuts", "empty"): 0 in blocks,
        ("cuts", "long"): max(blocks) > _MANY,
        ("cuts", "many"): len(blocks) > _MANY,
        ("other-stream", "closed"): layer.other_stream == "closed",
        ("other-stream", "interleaved"): layer.other_stream in INTERLEAVED,
        ("same-weights", ""): layer.same_weights,
    }
    return [feature for feature in has if has[feature]]


def _is_plain(layer: Layer) -> bool:
    return not layer.cuts or layer.cuts == default_cuts(layer.sequence_size)


def needs_of(shrunk: Layer) -> Iterator[Finding]:
    if not _is_plain(shrunk):
        blocks, flag = blocks_of(shrunk), f"--cuts {','.join(map(str, shrunk.cuts))}"
        if 0 in blocks:
            yield Finding("with-empty-block", flag)
        elif max(blocks) > 1:
            yield Finding("with-block", flag, steps=max(blocks))
        else:
            yield Finding("with-calls", flag, calls=len(blocks))
    if shrunk.other_stream != "none":
        flags = f"--other-stream {shrunk.other_stream}"
        yield Finding("with-stream", f"{flags} --same-weights" if shrunk.same_weights else flags)


def simpler(layer: Layer, fewer: Iterable[Cuts]) -> Iterator[dict[str, Any]]:
    """Yields changes: less of the other stream, the default cuts, and then each of `fewer`."""
    if layer.other_stream != "none":
        yield {"other_stream": "none", "same_weights": False}
    if layer.same_weights:
        yield {"same_weights": False}
    ways = [] if _is_plain(layer) else [default_cuts(layer.sequence_size), *filter(any, fewer)]
    yield from ({"cuts": cuts} for cuts in _with_a_cut(ways, layer.sequence_size))


def resized(layer: Layer, steps: int) -> list[Cuts]:
    """Each way to cut another number of steps. A fault may count calls, or the steps in one."""
    scaled = list(blocks_of(layer))  # the same calls, with the longest taking up the difference
    missing = steps - layer.sequence_size
    for at in sorted(range(len(scaled)), key=lambda at: -scaled[at]):
        change = max(missing, 1 - scaled[at]) if scaled[at] else 0
        scaled[at], missing = scaled[at] + change, missing - change
    long, many = (max(steps - 1, 1),), (1,)
    nearer_first = (long, many) if max(scaled) > len(scaled) else (many, long)
    return _with_a_cut([default_cuts(steps), layer.cuts, tuple(scaled), *nearer_first], steps)


def _with_a_cut(ways: list[Cuts], steps: int) -> list[Cuts]:
    """Those that part two steps. Without that, a shrunk case could not pass once it is mended."""
    return list(dict.fromkeys(cuts_for(w, steps) for w in ways if next(filter(None, w)) < steps))
