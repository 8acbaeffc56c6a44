from rnn_harness.spec.cells import cell_named
from rnn_harness.suite.cases.covering import cross_off, without
from rnn_harness.suite.cases.generated import Space
from rnn_harness.suite.cases.selection import Filters
from rnn_harness.suite.running.uncovered import Uncovered


def test_filtered_shards_are_alike_in_size_and_together_cover_every_pair():
    space, filters = Space(cell_named("rnn"), {}), Filters(data_type=["half"], phase=["fwd"])
    chosen = list(filters.select(map(space.case, space.rows)))

    def rows_run(share, shares):
        cases = chosen[share - 1 :: shares]
        uncovered = Uncovered(space, filters, {case.name for case in cases}, (share, shares))
        for case in cases:
            uncovered.record(case, "pass")
        uncovered.further_cases()
        return uncovered

    def pairs_left(runs):
        left = without(space.pairs(), runs[0].refusals)
        for row in (row for run in runs for row in run.rows.values()):
            cross_off(left, space.rules, row)
        return left

    shards = [rows_run(share, 4) for share in (1, 2, 3, 4)]
    sizes = [len(shard.rows) for shard in shards]
    assert max(sizes) <= 1.25 * min(sizes) and sum(sizes) > len(chosen)
    assert (pairs_left(shards) == pairs_left([rows_run(1, 1)])).all()
