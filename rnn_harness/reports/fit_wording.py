"""Lines about what would fit the device."""

from ..spec.findings import Findings, Largest


def describe_fitting(found: Findings) -> list[str]:
    """The flags with which a layer that does not fit would, or those that came nearest."""
    if not (fitting := found.fitting) or not found.device:
        return []
    flags, device = " ".join(fitting.flags), fitting.device
    if fitting.command:
        change = device.cycles / found.device.cycles - 1
        cost = f"{abs(change):.0%} {'more' if change > 0 else 'fewer'}"
        cost = "about as many" if abs(change) < 0.005 else cost
        fit = "It fits, marginally," if device.fit == "marginal" else "It fits"
        return [
            f"{fit} with {flags}, in {device.cycles:,} cycles ({cost}):",
            f"  {fitting.command}",
        ]
    if not fitting.tried:
        return ["No flag that saves memory is left to try"]
    line = f"No command that fits was found by varying {', '.join(fitting.tried)}"
    nearest = f". The nearest, {flags}, needs {device.max_tile_bytes:,} bytes"
    return [line + nearest if flags else line]


def describe_largest(largest: Largest) -> list[str]:
    if largest.size is None:
        return [f"Not even the least {largest.flag} fits"]
    beyond = "no layer may be larger"
    if largest.next_size:
        beyond = f"{largest.next_size} needs {largest.next_bytes:,} bytes on a tile"
    lines = [
        f"The largest {largest.flag} found to fit is {largest.size}; {beyond}:",
        f"  {largest.command}",
    ]
    if savings := largest.savings:
        lines += [
            f"With {' '.join(savings.flags)}, {largest.size_with_savings} fits, in "
            f"{savings.device.cycles:,} cycles:",
            f"  {savings.command}",
        ]
    return lines
