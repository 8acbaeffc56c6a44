"""The error for input that cannot be used, which ends a command with exit code 2."""

from collections.abc import Mapping


class BadInput(ValueError):
    """A flag, file or size that cannot be used. The message names the cause and the next step."""


def refuse_first(conflicts: Mapping[str, object], prefix: str = "") -> None:
    """Raises the first message whose condition holds."""
    for message, applies in conflicts.items():
        if applies:
            raise BadInput(prefix + message)
