"""What keeps one node from being judged, while the others go on."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..spec.errors import BadInput
from ..spec.findings import Finding
from .onnx.running import brief


class Obstacle(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class TooLarge(BadInput):
    """The command's sizes are at fault, and not the node."""


@contextmanager
def reading_a_node() -> Iterator[None]:
    """Operands or attributes that break the operator's definition can raise almost anything."""
    try:
        yield
    except NotImplementedError as problem:
        raise Obstacle(Finding("inexpressible", str(problem))) from None
    except TooLarge:
        raise
    except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError) as problem:
        raise Obstacle(Finding("malformed", brief(problem))) from None
