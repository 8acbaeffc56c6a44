"""The printed profile, its JSON form and the trace."""

import json

import pytest

LINE = "gru --sequence-size 20 --batch-size 2 --phase all --tiles-per-ipu 6 --ipus 2"
SECTIONS = ("Target", "Graph", "Memory by tile", "Cycles by kind", "Execution steps")


@pytest.fixture
def written(cli, tmp_path):
    folder = tmp_path / "new" / "folder"
    result = cli(f"{LINE} --compile-only --json - --profile-dir", folder)
    assert "Target" not in result.err
    files = (json.loads((folder / name).read_text()) for name in ("profile.json", "trace.json"))
    return result.json["device"], *files


def test_the_profile_prints_every_section(cli, written):
    out = cli(f"{LINE} --profile").out
    places = [f"\n{out}".index(f"\n{title}") for title in SECTIONS]
    assert places == sorted(places)
    assert f"{written[1]['cycles']['exchange']:,}" in out


def test_the_profile_adds_up_to_the_report(written):
    summary, profile, _ = written
    by_tile, cycles = profile["memory"]["bytes_by_tile"], profile["cycles"]
    assert len(by_tile) == 12
    assert (max(by_tile), sum(by_tile)) == (summary["max_tile_bytes"], summary["total_bytes"])
    for tile in profile["memory"]["fullest_tiles"]:
        assert sum(size for _, size in tile["contents"]) == by_tile[tile["tile"]]
    assert cycles.pop("total") == sum(cycles.values()) == summary["cycles"]
    for kind, count in cycles.items():
        assert (
            0
            < count
            == sum(s["cycles"] * s["times"] for s in profile["steps"] if s["kind"] == kind)
        )


def test_the_trace_is_properly_nested_and_spans_the_run(written):
    summary, profile, trace = written
    open_until = []
    for event in trace["traceEvents"]:
        assert event["ph"] == "X" and event.keys() >= {"name", "pid", "tid"}
        begin, length = int(1000 * event["ts"]), int(1000 * event["dur"])  # as Perfetto reads them
        assert (begin, length) == (round(1000 * event["ts"]), round(1000 * event["dur"]))
        end = begin + length
        open_until = [time for time in open_until if time > begin]
        assert all(end <= time for time in open_until)
        open_until.append(end)
    assert end == pytest.approx(1e9 * summary["cycles"] / profile["target"]["clock_hz"], abs=1)


def test_a_million_steps_have_a_short_trace_even_if_they_do_not_fit(cli, tmp_path):
    result = cli("lstm --sequence-size 1000000 --batch 64 --compile-only --profile-dir", tmp_path)
    assert result.code == 4
    assert len(json.loads((tmp_path / "trace.json").read_text())["traceEvents"]) < 2000


def test_an_exchange_between_chips_is_slower(cli):
    line = "lstm --sequence-size 4 --output-size 256 --compile-only --json -"
    one, two = (cli(f"{line} --ipus {n} --tiles-per-ipu {16 // n}").json for n in (1, 2))
    assert two["device"]["cycles"] > one["device"]["cycles"]
