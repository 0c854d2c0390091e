"""The survey, at its quick setting, and its flags on made-up costs."""

import pytest
from click.testing import CliRunner

from fluxlite_nb import cli
from runs.survey import measuring, table
from runs.survey.__main__ import FEATURES, main
from runs.survey.measuring import Cost


def survey(*args):
    result = CliRunner().invoke(main, ["--quick", *args], catch_exceptions=False)
    rows = [line.split(" | ") for line in result.stdout.splitlines()[2:] if line.startswith("| ")]
    return result, {row[0].removeprefix("| "): row for row in rows}


def test_every_feature_runs(monkeypatch):
    def in_this_process(job):
        job.before()
        with pytest.raises(SystemExit) as ended:
            cli.main(job.args.split())
        assert ended.value.code in (None, 0, 3)
        return Cost(1, 1, job.work)

    monkeypatch.setattr(measuring, "_spawn", in_this_process)
    # The first jobs have no tiny size, and test_cli.py runs their like.
    names = [name for name in FEATURES if not name.startswith(("cold", "warm"))]
    assert list(survey(*names)[1]) == names


def test_a_command_is_measured_in_its_own_process():
    _, rows = survey("command/help")
    assert list(rows) == ["command/help"]
    assert 1 < float(rows["command/help"][5]) < 100  # MB; this process holds several hundred


def test_an_unknown_name_lists_the_features():
    result, _ = survey("refrence")
    assert result.exit_code == 2
    assert "reference/ising" in result.stderr


@pytest.mark.parametrize(
    ("large", "expected"),
    [
        (Cost(11, 1100, 1000), []),
        (Cost(16, 1000, 1000), ["time outgrows the job"]),
        (Cost(30, 1000, 1000), ["slow", "time outgrows the job"]),
        (Cost(10, 2000, 1000), ["memory outgrows the job"]),
    ],
)
def test_flags(large, expected):
    costs = [Cost(0.5, 10, 1), Cost(1, 100, 100), large]
    assert list(table.flags(2, costs, latency=1)) == expected
    assert list(table.flags(0, costs, latency=1)) == []
    assert list(table.flags(0, costs, latency=0.1)) == ["latency"]
