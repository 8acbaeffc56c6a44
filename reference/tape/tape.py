"""A cell's `Step`, and the `Tape` that records it: the nodes of one step forward and one back."""

from collections import ChainMap
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from . import nodes
from .carried_states import Carry, is_linear
from .gradients import differentiate, passed_back
from .naming import with_names
from .nodes import REARRANGEMENTS, Node, Shape, ancestry, rewriter
from .overrides import (
    POSITION,
    Arriving,
    Change,
    Computed,
    Gradient,
    Leaving,
    NoRestarts,
    Override,
    Position,
    Reversal,
    Rule,
    Saved,
    Scope,
    Summed,
    Value,
    Variants,
    Way,
)
from .paths import PAIRED, Path, labels, paths
from .tracing import Traced, traced

Kind = TypeVar("Kind")
Shapes = tuple[tuple[str, Shape], ...]


class Misfit(ValueError):
    """An override names no node, or gives a value that cannot stand for the one it replaces."""


@dataclass(frozen=True, eq=False)
class Step:
    """One forward step, in array notation.

    `step` takes its inputs, states and parameters as keywords. It returns a dict of the new
    states, the output, and any other values that deserve a name. The gradient of `z` is named `dz`.
    """

    step: Callable[..., Mapping[str, Any]]
    states: tuple[str, ...] = ("h",)
    output: str = "h"
    # What else a kernel may show of each step: named values, side by side on their last axis.
    traces: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    fed_back: bool = False  # one of its sequences is made from the states, and not linearly


class Signature(NamedTuple):
    """The shapes of what a step takes, without the axes of steps and rows."""

    sequences: Shapes
    states: Shapes
    parameters: Shapes


class Backward(NamedTuple):
    carries: dict[str, Carry]  # of each state's gradient
    gradients: dict[str, Node]  # of each sequence and parameter
    named: dict[str, Node]
    dy: Node | None
    reads: list[Node]  # the values of each forward step that it needs
    sums: list[Node]  # over time, from which the parameters' gradients follow

    def first_with(self, node: Node, restarted: Container[Node]) -> Node:
        """The first node with this very value, so that a sweep keeps it only once."""
        while node in self.named.values() and node not in restarted:
            (node,) = node.operands
        return node


class Tape:
    def __init__(self, step: Step, signature: Signature) -> None:
        self.cell = step
        self.sequences = {name: nodes.given(name, shape) for name, shape in signature.sequences}
        self.parameters = {n: nodes.given(n, shape, True) for n, shape in signature.parameters}
        before = {name: nodes.given(f"{name}_before", shape) for name, shape in signature.states}
        self.position = nodes.given(POSITION, (len(Position._fields),))
        self.initial = {n: nodes.given(f"{n}_initial", shape) for n, shape in signature.states}
        arguments = self.sequences | self.parameters | before
        self.sources = list(arguments.values())
        results = step.step(**{name: Traced(node) for name, node in arguments.items()})
        recorded = {name: traced(value).node for name, value in results.items()}
        self._check(recorded, before)
        givens = (*self.sources, self.position, *self.initial.values())
        plain = {node.detail: node for node in givens} | with_names(recorded)
        # Few tapes need these, and its overridden copies share them.
        self._labels = cache(lambda: labels(ancestry(plain.values())))
        self._paths = cache(lambda: {p: node for node, p in paths(self.labels, self.sources)})
        self._plain, self._before = plain, before
        self._apply(())

    def overridden(self, overrides: Sequence[Override]) -> "Tape":
        """A copy with these overrides. A diagnosis tries hundreds, so they share the recording."""
        tape = copy(self)
        vars(tape).pop("restarts", None)
        tape._apply(overrides)
        return tape

    def _apply(self, overrides: Sequence[Override]) -> None:
        self.overrides = overrides
        self._changed = self._with_values(self._plain)
        self.named = {name: self._changed(node) for name, node in self._plain.items()}
        for name, change in self._all(Leaving):
            left = _applied(change, self.named[name], Scope(self.named.__getitem__))
            self.named[name] = nodes.unary("named", left, name)
        self.carries = {name: Carry(node, self.named[name]) for name, node in self._before.items()}
        self.backward = cache(self._backward)

    def _check(self, recorded: Mapping[str, Node], before: Mapping[str, Node]) -> None:
        for name in (*before, self.cell.output):
            if name not in recorded or recorded[name].static:
                raise ValueError(f"the step must return {name}, with a value for each row")
            if name in before and recorded[name].shape != before[name].shape:
                old, new = (("B", *each[name].shape) for each in (before, recorded))
                raise ValueError(f"the step changes the shape of {name} from {old} to {new}")
        if taken := recorded.keys() & {node.detail for node in self.sources}:
            raise ValueError(f"the step returns {min(taken)}, which already names an argument")

    @property
    def labels(self) -> dict[Node, str]:
        """A name or a formula for each node of the step as it was written, operands first."""
        return self._labels()

    def _find(self, name: str) -> Node:
        return self.named.get(name) or self._changed(self._labelled(name))

    def _labelled(self, label: str) -> Node:
        for node, its in self.labels.items():
            if its == label:
                return node
        raise Misfit(f"the cell has no value {label}")

    @property
    def paths(self) -> list[Path]:
        return list(self._paths())

    def has(self, override: Override) -> bool:
        """Whether this tape has the node that the override names. Another level's may differ."""
        if isinstance(override, Rule):
            return any(path[:2] == override.path[:2] for path in self.paths)
        if isinstance(override, Computed):
            return any(path.node == override.label for path in self.paths)
        if isinstance(override, Arriving):
            return override.state in (None, *self.carries)
        if isinstance(override, Summed | Variants):
            return override.parameter in (None, *self.parameters)
        return isinstance(override, NoRestarts | Reversal) or override.name in self.named

    def only_sums(self, override: Override) -> bool:
        """Whether the override leaves all but the parameters' gradients as they are."""
        if isinstance(override, Rule):
            node = self._paths().get(override.path)
            return node is not None and node.operands[override.path.which].static
        return isinstance(override, Summed) or bool(getattr(override, "only_for", None))

    @cached_property
    def restarts(self) -> bool:
        """Whether each step of a kernel goes on from what it shows of the step before.

        Not so if the step is linear in the states: a parallel scan reaches each by its own route.
        """
        nonlinear = self.cell.fed_back or not is_linear(self.carries.values())
        return nonlinear and not self._all(NoRestarts)

    def echoes(self, roots: Iterable[Node]) -> list[Carry]:
        """The carries of the earlier values that these nodes, or the states, read."""
        found: list[Carry] = []
        needed = ancestry([*roots, *(carry.after for carry in self.carries.values())])
        for node in needed:  # it grows, since one earlier value may need another
            if node.op == "previous" and (carry := Carry(node, node.detail)) not in found:
                found.append(carry)
                needed += ancestry([carry.after])
        return found

    def _all(self, kind: type[Kind]) -> list[Kind]:
        return [override for override in self.overrides if isinstance(override, kind)]

    def _with_values(self, plain: Mapping[str, Node]) -> Callable[[Node], Node]:
        changes = {plain[name]: change for name, change in self._all(Value) if name in plain}
        results = {
            node: result
            for label, result in self._all(Computed)
            for path, node in self._paths().items()
            if path.node == label
        }
        if not (changes or results):
            return lambda node: node
        scope = Scope(lambda name: changed(plain.get(name) or self._labelled(name)))

        def change(old: Node, new: Node) -> Node:
            if old in results:
                return _applied(results[old], new, scope)
            if old not in changes:
                return new
            if old.op == "named":
                return new.on([_applied(changes[old], new.operands[0], scope)])
            return _applied(changes[old], new, scope)

        changed = rewriter(change)
        return changed

    def _reader(self, saved: Sequence[Saved]) -> Callable[[Node], Node]:
        """Maps a forward node to what the backward pass reads. Views follow a `Saved` change."""
        scope = Scope(self._find)
        changes = {self.named[each.name]: each.change for each in saved if each.name in self.named}
        views = (*REARRANGEMENTS, "matrix")

        def change(old: Node, new: Node) -> Node:
            if old in changes:
                return _applied(changes[old], old, scope)
            return new if old.op in views or old.static else old

        read = rewriter(change) if changes else lambda node: node
        # A rule that needs its own result takes the kernel's, which goes by the result's name.
        names = {node.operands[0]: node for node in self.named.values() if node.op == "named"}
        return lambda node: read(names.get(node, node))

    def _backward(self, with_dy: bool) -> Backward:
        output = self.named[self.cell.output]
        entering = {n: nodes.given(f"d{n}_after", c.after.shape) for n, c in self.carries.items()}
        dy = nodes.given("dy", output.shape) if with_dy else None
        named: dict[str, Node] = {}
        known = ChainMap(named, {node.detail: node for node in entering.values()})
        scope = Scope(lambda name: known.get(name) or self._find(name))

        def arriving(state: str | None, node: Node) -> Node:
            change = dict(self._all(Arriving)).get(state)
            return _applied(change, node, scope) if change else node

        seeds = {self.named[name]: [arriving(name, node)] for name, node in entering.items()}
        if dy:
            seeds.setdefault(output, []).append(arriving(None, dy))
        changes = {self.named[n]: change for n, change in self._all(Gradient) if n in self.named}

        def finish(node: Node, gradient: Node) -> Node:
            if node in changes:
                gradient = _applied(changes[node], gradient, scope)
            if node.op == "named":
                name = f"d{node.detail}"
                gradient = named[name] = nodes.unary("named", gradient, name)
            return gradient

        found = differentiate(ancestry(seeds), seeds, self.sources, self._sharer(scope), finish)

        for source in self.sources:  # some may have no bearing on the results
            found.setdefault(source, self._zero(source))
        for node in ancestry(seeds) if self.overrides else ():  # or none any longer
            if node.op == "named" and node not in found:
                finish(node, self._zero(node))
        for parameter, variants in self._all(Variants):
            varied = self.parameters.get(parameter)  # which another level may lack
            each = [self._variant(varied, v, seeds, found, scope) for v in variants if varied]
            found = {n: self._zero(n) if n.static else g for n, g in found.items()}
            found |= {varied: nodes.joined(each, 0)} if varied else {}
        forward = set(ancestry(self.named.values()))
        steps = ancestry(found.values(), forward)
        reads = [each for node in steps for each in node.operands if each in forward]
        reads += [node for node in steps if node.op == "previous"]
        return Backward(
            {name: Carry(entering[name], found[c.before]) for name, c in self.carries.items()},
            {name: found[node] for name, node in (self.sequences | self.parameters).items()},
            named,
            dy,
            [node for node in dict.fromkeys(reads) if not node.static],
            [node for node in steps if node.op == "over_time"],
        )

    def _variant(
        self,
        parameter: Node,
        overrides: Sequence[Override],
        seeds: Mapping[Node, Sequence[Node]],
        found: Mapping[Node, Node],
        scope: Scope,
    ) -> Node:
        """The parameter's gradient on a new first axis, from the steps' gradients in `found`."""

        def finish(node: Node, gradient: Node) -> Node:
            return gradient if node.static else found[node]

        try:
            share_of = self.overridden(overrides)._sharer(scope)
            own = differentiate(ancestry(seeds), seeds, self.sources, share_of, finish)
        except Misfit:
            own = {parameter: nodes.constant(np.full(parameter.shape, np.nan))}
        return nodes.reshape(own.get(parameter) or self._zero(parameter), (1, *parameter.shape))

    def _zero(self, like: Node) -> Node:
        if like.static:
            return nodes.constant(np.zeros(like.shape))
        return Node("zero", [self.position], like.shape, like.shape)

    def _sharer(self, scope: Scope) -> Callable[[Node, int, Node], Node | None]:
        """Returns a function like `passed_back`, which applies the overrides."""
        saved = self._all(Saved)
        readers = {
            parameter: self._reader([each for each in saved if each.only_for in (None, parameter)])
            for parameter in {None, *(each.only_for for each in saved)}
        }
        rules = {(path.node, path.which): share for path, share in self._all(Rule)}
        shares = {
            (self._changed(node), path.which): rules[path.node, path.which]
            for path, node in (self._paths().items() if rules else ())
            if (path.node, path.which) in rules
        }

        def share_of(node: Node, which: int, gradient: Node) -> Node | None:
            operand, read = node.operands[which], readers[None]
            if operand.static and not node.static and self.overrides:
                owners = {each.detail for each in ancestry([operand]) if each.op == "given"}
                read = next((readers[owner] for owner in sorted(owners & readers.keys())), read)
                for parameter, keeps in self._all(Summed):
                    if parameter is None or parameter in owners:
                        kept = scope.where(keeps, Traced(gradient))
                        gradient = nodes.elementwise("kept", gradient, kept.node)
            usual = passed_back(node, which, gradient, read)
            if (node, which) not in shares:
                return usual
            factor = None
            if node.op in PAIRED:
                other = node.operands[which ^ 1]
                factor = Traced(read(other.operands[0] if other.op == "matrix" else other))
            values = Traced(gradient), Traced(usual), Traced(read(operand)), Traced(read(node))
            share = shares[node, which](Way(*values, factor, scope))
            return None if share is None else _in_place_of(usual, share.node)

        return share_of


def _applied(change: Change, node: Node, scope: Scope) -> Node:
    return _in_place_of(node, traced(change(Traced(node), scope)).node)


def _in_place_of(old: Node, new: Node) -> Node:
    if (old.shape, old.static) != (new.shape, new.static):
        raise Misfit(f"an override turns the shape {Traced(old).shape} into {Traced(new).shape}")
    return new


@lru_cache(maxsize=128)
def tape_of(step: Step, signature: Signature) -> Tape:
    return Tape(step, signature)
