"""What keeps one node from being judged, while the others go on."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..spec.errors import BadInput
from ..spec.findings import Finding
from ..spec.words import shortened


class Obstacle(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class TooLarge(BadInput):
    """The command's sizes are at fault, and not the node."""


def brief(problem: BaseException) -> str:
    return shortened(str(problem)) or type(problem).__name__


@contextmanager
def reading_a_node() -> Iterator[None]:
    """Turns the errors of a node that breaks its operator's definition into an Obstacle."""
    try:
        yield
    except NotImplementedError as problem:
        raise Obstacle(Finding("inexpressible", str(problem))) from None
    except TooLarge:
        raise
    except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError) as problem:
        raise Obstacle(Finding("malformed", brief(problem))) from None
