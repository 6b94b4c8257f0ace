"""What the user passes as `family`. Bound to a sample, it gives an engine's fitter."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from modelavg.candidates.terms import FormulaTerms
from modelavg.design import Design, ExtraInputs
from modelavg.engines.design_fitter import Binder, DesignFitter
from modelavg.engines.random_part import RandomPart


class Family(ABC):
    """A kind of model, with its options and without data. It never changes."""

    #: Whether the response may count successes out of `trials`.
    _takes_trials = False
    #: Whether it is linear, so that fixed effects can be taken out of the data beforehand.
    _absorbs = False

    @property
    def _takes_exposure(self) -> bool:
        """Whether the mean is in proportion to an `exposure`, as it is under a log link."""
        return False

    @property
    def _inputs(self) -> ExtraInputs:
        """What it needs from the data besides the response and the regressors."""
        return ExtraInputs()

    @property
    def _kept_terms(self) -> Mapping[str, Sequence[str]]:
        """The terms that it needs in every candidate, by the option that names them."""
        return {}

    @property
    def _treatment(self) -> Sequence[str]:
        """The terms whose effect it is there to estimate."""
        return ()

    def _terms(self, design: Design) -> FormulaTerms:
        """The terms that candidates are made of."""
        return FormulaTerms.of(design)

    @abstractmethod
    def _bind(self, design: Design, kept: frozenset[int]) -> DesignFitter:
        """Check that the sample suits the family, and prepare to fit candidates to it."""

    def _bind_random(
        self, binder: Binder, design: Design, kept: frozenset[int], random: RandomPart
    ) -> DesignFitter:
        """The same with random effects. `binder` makes the whole model again on other rows."""
        raise ValueError(
            f"family={self!r:.80} takes no random effects. Leave them out, and cluster the errors: "
            f"fit(cov_type='cluster', cov_kwds={{'groups': {random.outermost.name!r}}})."
        )
