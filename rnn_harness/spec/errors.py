"""What can go wrong before there is anything to judge."""


class BadInput(ValueError):
    """A flag, file or size that cannot be used. The message names the cause and the next step."""
