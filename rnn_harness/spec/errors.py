"""The error for input that cannot be used, which ends a command with exit code 2."""

from collections.abc import Mapping


class BadInput(ValueError):
    """A flag, file or size that cannot be used. The message names the cause and the next step."""


class ReferenceRaised(BadInput):
    """The user's own reference raised an exception on these arguments."""


class ReferenceDeclined(ReferenceRaised, NotImplementedError):
    """That exception was NotImplementedError, for which a suite skips the case."""


class Unfollowable(BadInput):
    """The user's own reference does something whose rounding cannot be followed."""

    @classmethod
    def because(cls, cause: str, remedy: str) -> "Unfollowable":
        return cls(f"the reference cannot be followed: {cause}; {remedy}")


def refuse_first(conflicts: Mapping[str, object], prefix: str = "") -> None:
    """Raises the first message whose condition holds."""
    for message, applies in conflicts.items():
        if applies:
            raise BadInput(prefix + message)
