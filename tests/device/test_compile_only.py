"""Whether a layer fits, without any data."""

import re
import tracemalloc

import pytest

from rnn_harness.device.engines.interpreter import Engine

LINE = "lstm --sequence-size 8 --phase all --tiles-per-ipu 4"


@pytest.mark.parametrize("flag", ["--compile-only", "--ignore-data"])
def test_nothing_runs(cli, monkeypatch, flag):
    monkeypatch.delattr(Engine, "run")
    result = cli(f"{LINE} {flag} --json -")
    assert (result.code, result.json["verdict"], result.json["tensors"]) == (0, "compiled", [])


def test_fits_marginal_and_does_not_fit(cli):
    # With a proportion of 0 the plans do not depend on the tile's size.
    line = f"{LINE} --available-memory-proportion 0 --compile-only --json -"
    needed = cli(line).json["device"]["max_tile_bytes"]
    for size, code, fit in [
        (int(needed / 0.9) + 1, 0, "fits"),
        (int(needed / 0.9) - 1, 0, "marginal"),
        (needed, 0, "marginal"),
        (needed - 1, 4, "does-not-fit"),
    ]:
        result = cli(f"{line} --bytes-per-tile {size}")
        assert (result.code, result.json["device"]["fit"]) == (code, fit)
        assert ("warning: the fit is marginal" in result.err) == (fit == "marginal")


@pytest.mark.parametrize("flags", ["", "--compile-only"])
def test_not_fitting_names_the_tile_the_bytes_the_tensors_and_a_flag(cli, flags):
    result = cli(f"{LINE} --bytes-per-tile 1000 {flags} --json -")
    assert (result.code, result.json["verdict"]) == (4, "does-not-fit")
    needed = f"{result.json['device']['max_tile_bytes']:,}"
    pattern = rf"tile \d needs {needed} bytes and holds 1,000\. Its largest tensors.*--tiles-per"
    assert re.search(pattern, result.err)


def test_more_ipus_hold_more_and_cpu_holds_anything(cli):
    line = "--sequence-size 2 --output-size 2048 --tiles-per-ipu 8 --compile-only"
    codes = [cli(f"{line} {flags}").code for flags in ("", "--ipus 8", "--device-type Cpu")]
    assert codes == [4, 0, 0]


@pytest.mark.parametrize("cell", ["rnn", "lstm", "gru"])
def test_a_million_steps_compile_without_anything_per_step(cli, cell):
    line = f"{cell} --output-size 16 --phase all --compile-only --json - --sequence-size"
    thousand = cli(line, 10**3).json["device"]
    tracemalloc.start()
    try:
        million = cli(line, 10**6).json["device"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 10**6  # less than one pointer for each step
    assert million["cycles"] / thousand["cycles"] == pytest.approx(1000, rel=0.5)
    assert million["max_tile_bytes"] < 2 * million["total_bytes"] / 1472  # spread over the tiles


def test_the_advice_names_only_flags_that_can_help(cli):
    few_tiles = cli("--sequence-size 4 --phase all --bytes-per-tile 1000 --compile-only")
    assert few_tiles.code == 4 and "--ipus" not in few_tiles.err
    wide = "lstm --sequence-size 25 --batch-size 16 --input-size 4096 --output-size 4096"
    wide += " --phase all --compile-only"
    assert "lower --available-memory-proportion" in cli(wide).err
    assert cli(f"{wide} --available-memory-proportion 0.1").code == 0
