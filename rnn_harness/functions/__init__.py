"""Judges a PyTorch function against the user's own reference. Its modules import PyTorch.

The reference runs once, as written, and its operators are recorded. That tape is replayed in
float64 for the exact results, and a few times with rounding noise for their budget.
"""

import torch

from ..spec.errors import BadInput

_OLDEST_TORCH = "2.6"  # the first that can be told to run compiled code as it is written

if torch.__version__ < _OLDEST_TORCH:  # it compares as a version, not as text
    raise BadInput(
        f"a reference of your own needs PyTorch {_OLDEST_TORCH} or later, and this is "
        f"{torch.__version__}; run: pip install --upgrade torch"
    )
