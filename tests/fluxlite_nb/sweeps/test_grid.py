import pytest

import fluxlite_nb as fl
from fluxlite_nb.sweeps.grid import read_grid

TOML = """\
lattice = "4x4"
steps = 4
[grid]
beta = { from = 0.1, to = 0.3, step = 0.1 }
[grid.method]
short = { steps = 2 }
usual = {}
"""


@pytest.mark.parametrize("text", [TOML, "\ufeff" + TOML.replace("\n", "\r\n")])
def test_ranges_and_bundles(text, tmp_path):
    (tmp_path / "grid.toml").write_bytes(text.encode())
    grid = read_grid(tmp_path / "grid.toml", {"chains": 2})
    assert grid.coords == {"beta": [0.1, 0.2, 0.3], "method": ["short", "usual"]}
    assert [cell["steps"] for cell in grid.cells()] == [2, 4] * 3
    assert list(grid.cells())[-1] == {"lattice": "4x4", "steps": 4, "chains": 2, "beta": 0.3}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("steps = 4", "partciles = 4", "'partciles': did you mean 'particles'"),
        ("steps = 2", "contrl = 2", "did you mean 'control'"),
        ("beta", "Beta", "did you mean 'beta'"),
        ("step =", "stp =", "in the range of beta: did you mean 'step'"),
        ("steps = 4", "reference = { sample = 4 }", "reference: did you mean 'samples'"),
        ("[grid", "[grids", r"no \[grid\] table"),
        ("steps = 4", "steps = 4,", "not valid TOML.*line 2"),
        ("steps = 4", "beta = 4", "both fixed and in the grid"),
        ("steps = 2", "beta = 2", "both set beta"),
        ("[grid]", "[grid]\nseed = 3", "seed must be a list"),
        ("[grid]", "[grid]\nseed = []", "seed is empty"),
        ("[grid]", "[grid]\nseed = [1, 1]", "holds a value twice"),
        ("step = 0.1", "step = 1e-12", "steps in beta must be from 0 to 100000"),
        ("grid.method", "grid.chain", "another name"),
        ("usual = {}", "seed = [0, 1]", "seed stands among the bundles"),
        ("steps = 4", 'particles = "4"', "particles must be a whole number"),
        ("steps = 4", 'keep = "Summary"', "keep must be one of"),
        ("4x4", "4by4", "lattice must look like"),
    ],
)
def test_a_mistake_is_named_before_any_work(old, new, message, tmp_path):
    (tmp_path / "grid.toml").write_text(TOML.replace(old, new))
    with pytest.raises(ValueError, match=message):
        fl.sweep(tmp_path / "grid.toml", output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_cell_functions_own_keys_are_checked():
    with pytest.raises(ValueError, match="did you mean 'width'"):
        fl.sweep({"widht": [1]}, cell=lambda width: {})
