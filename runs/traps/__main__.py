"""Do default runs give the right answer on seeded traps, and say so only when they do?"""

import argparse
import contextlib
import itertools
from concurrent.futures import ProcessPoolExecutor

import pandas as pd

from .judging import MASKED, SPINS, judge

DOUBTFUL, WRONG = 4.5, 8  # errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traps", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument(
        "--tolerance", type=float, nargs="+", default=[0.1, 1], help="taken in turn"
    )
    parser.add_argument("--reference", action="store_true", help="judge lattice.reference instead")
    parser.add_argument("--workers", type=int, help="processes")
    args = parser.parse_args()
    families, tolerances = (SPINS, [None]) if args.reference else (SPINS | MASKED, args.tolerance)
    rounds = zip(itertools.count(args.first_seed), itertools.cycle(tolerances))
    traps = ((family, seed, tolerance) for seed, tolerance in rounds for family in families)
    verdicts = []
    # An interrupt ends the run early, with the table of the traps that are done.
    with ProcessPoolExecutor(args.workers) as pool, contextlib.suppress(KeyboardInterrupt):
        for verdict in pool.map(judge, *zip(*itertools.islice(traps, args.traps), strict=True)):
            verdicts.append(verdict)
            if not verdict.converged or verdict.errors > DOUBTFUL:
                print(verdict, flush=True)
            if len(verdicts) % 200 == 0:
                print(f"{len(verdicts)} traps are done", flush=True)
    table = pd.DataFrame(verdicts)
    passed = table.errors.where(table.converged)
    table = table.assign(
        right=passed <= DOUBTFUL, doubtful=passed > DOUBTFUL, wrong=passed > WRONG, worst=passed
    )
    counts = dict.fromkeys(["converged", "right", "doubtful", "wrong"], "sum")
    columns = {"seed": "count", **counts, "worst": "max", "seconds": "median"}
    for groups in (table.family, table.tolerance.astype(str), ["all"] * len(table)):
        print(
            table.groupby(pd.Series(groups)).agg(columns).rename(columns={"seed": "traps"}).round(2)
        )


if __name__ == "__main__":
    main()
