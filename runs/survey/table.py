"""The survey's table, and the rules by which it flags a row."""

from collections.abc import Iterator

from .measuring import Cost, Feature

HEADER = (
    "| Feature | Size | Seconds | Cost | Over its best | Peak MB | Flags |\n"
    "|---|---|---|---|---|---|---|"
)
KINDS = ("tiny", "usual", "ten times", "untuned")
MOST_OVER_BEST = 2
MOST_GROWTH = 1.5  # over that of the job; caches and noise explain less
NEGLIGIBLE_SECONDS = 0.02  # not worth a flag


def rows(name: str, feature: Feature, costs: list[Cost]) -> str:
    """One line for each of the feature's sizes that has a cost."""
    best = min(cost.seconds / cost.work for cost in costs)
    lines = []
    for index, (size, cost) in enumerate(zip(feature.sizes, costs, strict=False)):
        each = cost.seconds / cost.work
        cells = (
            name,
            f"{KINDS[min(index, 3)]}: {size}",
            f"{cost.seconds:.3f}",
            f"{duration(each)} a {feature.unit}",
            f"{each / best:.1f}" if index else "",
            f"{cost.memory / 1e6:.1f}",
            ", ".join(flags(index, costs, feature.latency)),
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def flags(index: int, costs: list[Cost], latency: float) -> Iterator[str]:
    """What is wrong with `costs[index]`. The tiny job's time is forgiven in all the others."""
    cost, best = costs[index], min(cost.seconds / cost.work for cost in costs)
    if index == 0 and cost.seconds > latency:
        yield "latency"
    if cost.seconds - costs[0].seconds - NEGLIGIBLE_SECONDS > MOST_OVER_BEST * best * cost.work:
        yield "slow"
    if index == 2:
        usual = costs[1]
        most = MOST_GROWTH * max(10, cost.work / usual.work)
        if cost.seconds - NEGLIGIBLE_SECONDS > most * usual.seconds:
            yield "time outgrows the job"
        if cost.memory > most * usual.memory:
            yield "memory outgrows the job"


def duration(seconds: float) -> str:
    """Three digits, in the largest unit that leaves a whole part."""
    units = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
    unit = next((unit for unit, size in units.items() if seconds >= size), "ns")
    return f"{seconds / units[unit]:.3g} {unit}"
