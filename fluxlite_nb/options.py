"""The options of a run. Strings and keywords are read here, once, and become typed values."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

from lattice.moves import Move, NativeMove, choosing
from lattice.runtime import checks

from .controls.named import HEU, VCG, Automatic, GuidedRate, PaperVCG, PureReweighting
from .controls.rule import Regime, Rule, Rules


class Enumerated(Enum):
    """The controls that need every state of a `FiniteChain`: two optima, and three baselines."""

    DEN, SPARSE, IS_PRIOR, IS_GUIDED, INDEPENDENT = (auto() for _ in range(5))


class PathKind(Enum):
    """The ways to a target with no score."""

    AUTO, TEMPERATURE, GUIDED = "auto", "temperature", "guided"


@dataclass(frozen=True)
class Control:
    """What `control` means on each kind of path."""

    rules: Rules | None = None
    """What chooses the jump rates under a score."""
    needs_score: bool = True
    always_steers: bool = False
    """Whether the temperature path has fluxes even where they do not pay."""
    enumerated: Enumerated | None = None
    named: bool = True
    """Whether it was given by name, so that a path may adapt its parameters."""

    @staticmethod
    def of(control: Any) -> "Control":
        """From a name, or from an object with a method `rule`."""
        if hasattr(control, "rule") and not isinstance(control, type):
            return Control(control, named=False)
        return CONTROLS[checks.choice("control", control, CONTROLS)]

    @property
    def automatic(self) -> bool:
        """Whether every choice is left to the planner."""
        return isinstance(self.rules, Automatic)

    @property
    def weighted(self) -> bool:
        return not isinstance(self.rules, GuidedRate) or self.rules.weighted

    def rule(self, regime: Regime) -> Rule:
        if self.rules is None:
            usable = ", ".join(repr(name) for name, known in CONTROLS.items() if known.rules)
            raise ValueError(f"unless the score is a FiniteChain, control must be one of {usable}")
        return self.rules.rule(regime)


CONTROLS = {
    "auto": Control(Automatic(), needs_score=False),
    "vcg": Control(PaperVCG(), needs_score=False, always_steers=True),
    "fkc": Control(GuidedRate()),
    "heu": Control(HEU()),
    "pr": Control(PureReweighting(), needs_score=False),
    "pg": Control(GuidedRate(weighted=False)),
    **{kind.name.lower(): Control(enumerated=kind) for kind in Enumerated},
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """All that decides a run's result, besides its target and score. See `sample`.

    `path`, `control`, `scheme` and `moves` are kept as they were given, for the record and for
    messages. The code reads `kind`, `steering`, `exact` and `move`.
    """

    path: str = "auto"
    control: Any = "auto"
    scheme: str = "exact"
    particles: int | None = None
    chains: int = 16
    steps: int | None = None
    tolerance: float = 0.1
    budget: float | None = None
    moves: str | Move | None = None
    finish: str | None = "auto"
    ess_threshold: float = 0.5
    seed: int = 0

    def __post_init__(self) -> None:
        checks.plain_numbers(self)
        checks.choice("scheme", self.scheme, ("exact", "paper"))
        choosing.resolve(self.moves)
        checks.choice("finish", self.finish, ("auto", None))
        checks.count("chains", self.chains)
        checks.positive("tolerance", self.tolerance)
        if self.budget is not None:
            checks.positive("budget", self.budget)
        checks.number("ess_threshold", self.ess_threshold, 0, 1)
        for name, size in (("particles", self.particles), ("steps", self.steps)):
            if size is not None:
                checks.count(name, size)
        if not self.steering.automatic:  # whoever names a control wants it all the way
            object.__setattr__(self, "finish", None)
        if self.kind is PathKind.GUIDED and (named := self._annealing_options):
            raise ValueError(f"path='guided' takes no {' or '.join(named)}: leave that out")

    @cached_property
    def kind(self) -> PathKind:
        """An option that only annealing has asks for annealing."""
        kind = PathKind(checks.choice("path", self.path, [kind.value for kind in PathKind]))
        return PathKind.TEMPERATURE if kind is PathKind.AUTO and self._annealing_options else kind

    @property
    def _annealing_options(self) -> list[str]:
        named = {"steps": self.steps, "moves": self.moves, "scheme": not self.exact}
        named["control"] = not self.steering.automatic
        return [name for name, value in named.items() if value]

    @cached_property
    def steering(self) -> Control:
        return Control.of(self.control)

    @cached_property
    def move(self) -> NativeMove | None:
        return choosing.resolve(self.moves)

    @property
    def exact(self) -> bool:
        """Whether the weights are exact, and not the paper's first-order ones."""
        return self.scheme == "exact"

    @property
    def planned(self) -> bool:
        """Whether the planner has anything to choose."""
        return self.steps is None or self.particles is None


def control_with(
    control: Any, bases: str | Sequence[str] | None, damping: float | None, penalty: float | None
) -> Any:
    """`control`, as an object if any of its parameters is given, as flags and sweeps give them."""
    parameters: dict[str, Any] = {"bases": bases, "damping": damping, "penalty": penalty}
    given = {name: value for name, value in parameters.items() if value is not None}
    if not given:
        return control
    if control == "vcg":
        return VCG(**given)
    if control == "heu" and list(given) == ["damping"]:
        return HEU(**given)
    raise ValueError(f"control {control!r} takes no {' or '.join(given)}: use control 'vcg'")
