"""Write one small file of each kind in the current format: `python -m tests.stored.make`.

Run it once after raising `store.FORMAT_VERSION`, and keep the folders of earlier versions.
"""

from pathlib import Path

import fluxlite_nb as fl
from lattice.mcmc import chains
from lattice.runtime import store
from tests import cuts, small

if __name__ == "__main__":
    folder = Path(__file__).with_name(f"format-{store.FORMAT_VERSION}")
    folder.mkdir()
    small.score().save(folder / "score.nc")
    small.steered(record=2, output=folder / "run.nc")
    small.reference(output=folder / "reference.nc")
    fixed = {"lattice": 4, "field": 0.1, "particles": 64, "steps": 8, "keep": "summary"}
    fl.sweep({"beta": [0.45]}, **fixed, output=folder / "sweep")
    chains.BATCH_WORK = 2000
    cuts.interrupt(lambda: small.reference(output=folder / "cut.nc"), after=5)
    (store.workshop(folder / "cut.nc") / store.LOCK).unlink(missing_ok=True)
