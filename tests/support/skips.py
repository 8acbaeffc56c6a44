"""Sums up the skipped tests in one line: what they lack, and how to get it."""

import re

# The packages that pip knows by another name, or that need more. Otherwise it is the module's.
_PACKAGES = {
    "ai_edge_litert": "ai-edge-litert",
    "fla": "fla-core triton",
    "opencv": "opencv-python-headless",
    "keras": "keras jax",
    "paddle": "paddlepaddle",
}
_MISSING_MODULE = re.compile(r"could not import '(\w+)|(\w+) is not installed")
_UNIX_ONLY = "pty", "resource"
# Words in the reason for a skip, and what to say of it.
_OTHER_NEEDS = {
    "C compiler": "a C compiler (apt install gcc)",
    "chromium": "Chromium (apt install chromium)",
    "POPLIBS_DATA": "poplibs' test data (set POPLIBS_DATA to its folder)",
    "silero-vad": "a real model (pip install --no-deps silero-vad)",
}


def skips_in_one_line(reasons):
    """A reason that names neither a module nor a known need is quoted as it is."""
    packages, needs = set(), set()
    for reason in reasons:
        missing = _MISSING_MODULE.match(reason)
        if not missing:
            known = (need for words, need in _OTHER_NEEDS.items() if words in reason)
            needs.add(next(known, f'"{reason}"'))
        elif (module := missing[1] or missing[2]) in _UNIX_ONLY:
            needs.add("a Unix system")
        else:
            packages.update(_PACKAGES.get(module, module).split())
    install = [f"packages (pip install {' '.join(sorted(packages))})"] if packages else []
    return f"Skipped for lack of: {'; '.join(install + sorted(needs, key=str.lower))}"
