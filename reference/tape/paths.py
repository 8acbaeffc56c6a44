"""Names for a tape's nodes, and for the paths by which gradients pass between them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .nodes import REARRANGEMENTS, Node

PAIRED = ("product", "blend", "matmul")  # their operands are multiplied in pairs
_COMPUTING = ("sum", "function", "reduce", *PAIRED)
_LONGEST = 2000  # a formula doubles with each value that is used twice


class Path(NamedTuple):
    """The way back from a node to one of its operands."""

    node: str
    which: int  # the operand's place
    operand: str
    operation: str  # sum, product, blend, function, reduce or matmul
    function: str = ""  # its name, if the operation is one
    factor: str = ""  # what the gradient is multiplied by, if the operation multiplies


def labels(
    forward: Sequence[Node], parts: Mapping[Node, str] = {}, longest: int = _LONGEST
) -> dict[Node, str]:
    """Each node's name, or else its formula in terms of named nodes.

    `parts` names slices. An operand of over `longest` characters is left out.
    """
    found: dict[Node, str] = {}
    uses: Counter[str] = Counter()
    names = {node.operands[0]: node.detail for node in forward if node.op == "named"}
    for node in forward:
        if node in names and node.op in _COMPUTING:
            found[node] = names[node]
            continue
        words = [found[each] if len(found[each]) <= longest else "(...)" for each in node.operands]
        found[node] = label = _formula(node, words, parts.get(node))
        if node.op in _COMPUTING:
            uses[label] += 1
            found[node] += f" #{uses[label]}" if uses[label] > 1 else ""
    return found


def _formula(node: Node, words: list[str], part_name: str | None) -> str:
    tight = [f"({word})" if " " in word and word[-1] not in ")]" else word for word in words]
    factors = [
        f"({word})" if each.op == "sum" and word != "(...)" else close
        for each, word, close in zip(node.operands, words, tight, strict=True)
    ]
    match node.op:
        case "given" | "named":
            return str(node.detail)
        case "constant":
            return f"{node.detail:.4g}" if not node.shape else "a constant"
        case "sum":
            return " + ".join(words).replace("+ -", "- ")
        case "negate":
            return f"-{factors[0]}"
        case "product" | "matmul":
            return (" * " if node.op == "product" else " @ ").join(factors)
        case "blend":
            return "{} * {} + {} * {}".format(*factors)
        case "function":
            return f"{node.detail.name}({words[0]})"
        case "zero":
            return "0"
        case "reduce":
            return f"sum({words[0]})"
        case "slice" if part_name:
            return f"{factors[0]}[{part_name}]"
        case "slice":
            part = node.detail[1]
            return f"{factors[0]}[{part.start or 0}:{'' if part.stop is None else part.stop}]"
        case "place":
            return f"[{', '.join(words)}]"
    return words[0] if node.op in (*REARRANGEMENTS, "matrix") else f"{node.op}({', '.join(words)})"


def paths(label: Mapping[Node, str], sources: Sequence[Node]) -> Iterator[tuple[Node, Path]]:
    """Every path through an operation that computes, to an operand that has a gradient."""
    moving = set(sources)
    for node in label:
        for which, operand in enumerate(node.operands):
            if operand in moving:
                moving.add(node)
                if node.op in _COMPUTING:
                    function = node.detail.name if node.op == "function" else ""
                    factor = label[node.operands[which ^ 1]] if node.op in PAIRED else ""
                    yield node, Path(label[node], which, label[operand], node.op, function, factor)
