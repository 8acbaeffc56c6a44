"""The order in which a scan evaluates its nodes, so that as few as possible go step by step."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, lru_cache

from ..tape.carried_states import Carry
from ..tape.nodes import Node, ancestry
from .loop import Loop


class Stages:
    """First come `opening`, then `loop`, then `rest`, and if need be `closing`."""

    def __init__(
        self,
        roots: Sequence[Node],
        known: Collection[Node],
        carries: Collection[Carry],
        observed: Iterable[Node],
        summed: Sequence[Node] | None,
    ) -> None:
        """Each span comes with the `known` nodes, and the kernel shows the `observed` ones.

        The `summed` will be added up over time, so it matters how long their errors last. They are
        None if no budget is kept.
        """
        given = {*known, *(carry.before for carry in carries)}
        self.nodes = ancestry([*roots, *(carry.after for carry in carries)], given)
        self.observed = [node for node in observed if node in self.nodes]
        done, self.hidden = {*known, *self.observed}, list(carries)
        # Each stage settles some carries: their values at every step are then known.
        self.opening: list[tuple[list[Node], list[Carry]]] = []
        while not self.opening or self.opening[-1][1]:
            stage = []
            for node in self.nodes:
                if node not in done and done.issuperset(node.operands):
                    stage.append(node)
                    done.add(node)
            settled = [carry for carry in self.hidden if carry.after in done]
            self.hidden = [carry for carry in self.hidden if carry not in settled]
            done.update(carry.before for carry in settled)
            self.opening.append((stage, settled))
        self._opened, after = done, [carry.after for carry in self.hidden]
        done = done | {carry.before for carry in self.hidden}
        self.loop = ancestry(after, done)
        self.fed = {each for node in self.loop for each in node.operands} & self._opened
        self.summed = [node for node in dict.fromkeys(summed or ()) if node not in self._opened]
        # With no budget to work out, the loop's matmuls need no repeating.
        self.kept = [node for node in self.loop if node.op == "matmul" and summed is None]
        done.update(self.kept)
        self.rest = ancestry([*roots, *(node.operands[0] for node in self.observed)], done)
        self.closing = ancestry(after, done.union(self.rest))  # what only the next step needs

    @cached_property
    def step(self) -> Loop:
        """From the hidden values before a step to those after it, and the `kept` or `summed`."""
        before, after = zip(*self.hidden, strict=True)
        return Loop([*after, *self.kept, *self.summed], before, self._opened)


usual_stages = lru_cache(maxsize=128)(Stages)  # a suite meets the same tapes again and again
