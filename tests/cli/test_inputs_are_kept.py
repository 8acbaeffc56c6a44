"""No output replaces a file that the run reads, by whatever name."""

import os
import py_compile
import shlex
import sys
from pathlib import Path

import pytest

LINE = "--sequence-size 1"
KERNEL = """
import helper
def run(layer, inputs):
    import late
    open("table.bin").close()
    raise NotImplementedError
"""
FILES = {
    "k.py": KERNEL,
    "helper.py": "open('settings.ini').close()",
    "late.py": "# imported by a call",
    "settings.ini": "read by the import",
    "table.bin": "read by a call",
    "program": "#!/bin/sh\nexit 77\n",
    "cases.txt": f"{LINE} --kernel-command './program table.bin'",
    "python.txt": f"{LINE} --kernel k.py:run",
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    for name, text in FILES.items():
        Path(name).write_text(text)
    os.chmod("program", 0o755)


def assert_refused(result):
    assert result.code == 2
    assert result.err.splitlines()[-1].startswith("error: --")
    assert "that the run" in result.err
    assert {name: Path(name).read_text() for name in FILES} == FILES


@pytest.mark.parametrize(
    "line",
    [
        *(f"{LINE} --kernel k.py:run --{flag} k.py" for flag in ("json", "junit", "html", "dump")),
        f"{LINE} --kernel k:run --json k.py",
        f"{LINE} --kernel k.py:run --json late.py",
        f"{LINE} --kernel k.py:run --json settings.ini",
        f"{LINE} --kernel k.py:run --dump table.bin",
        f"{LINE} --kernel-command program --json program",
        f"{LINE} --kernel-command './program table.bin' --json table.bin",
        f"{LINE} --kernel-command './program --table=table.bin' --json table.bin",
        f"{LINE} --kernel-command './program -ttable.bin' --json table.bin",
        f"{LINE} --kernel-command \"sh -c './program <table.bin'\" --json table.bin",
        f"{LINE} --kernel-command '{shlex.quote(sys.executable)} k.py' --json helper.py",
        "suite cases.txt --json cases.txt",
        "suite cases.txt --junit program",
        "suite cases.txt --html table.bin",
        "suite python.txt --json table.bin",
        "suite python.txt --expected-failures cases.txt --json cases.txt",
    ],
)
def test_an_input_is_refused_as_an_output(cli, line):
    assert_refused(cli(line))


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("source", ["k.py", "helper.py", "late.py"])
def test_a_link_to_an_input_is_refused(cli, link, source):
    py_compile.compile(source)  # so that importing it does not open it
    link(source, "report")
    assert_refused(cli(f"{LINE} --kernel k:run --json report"))


def test_the_arrays_in_a_loaded_folder_are_inputs(cli):
    os.mkdir("arrays")
    cli(f"{LINE} --kernel-command", """sh -c 'cp "$0"/* arrays; exit 77'""")
    os.symlink("x.npy", "arrays/trace.json")
    for flags in ("--json arrays/layer.json", "--dump arrays/x.npy", "--profile-dir arrays"):
        assert_refused(cli(f"--load arrays {flags}"))


def test_a_file_that_the_run_does_not_read_is_replaced(cli):
    assert cli(f"{LINE} --kernel k.py:run --json cases.txt").code == 3
    assert '"inconclusive"' in Path("cases.txt").read_text()
