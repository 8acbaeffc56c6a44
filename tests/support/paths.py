"""Where the tests find the project's files."""

from pathlib import Path

SUPPORT = Path(__file__).resolve().parent
ROOT = SUPPORT.parents[1]
EXAMPLES = ROOT / "examples"


def misbehaving(name):
    return f"{SUPPORT / 'misbehaving_kernels.py'}:{name}"
