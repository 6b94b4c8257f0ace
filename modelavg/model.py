"""The model: a design and its candidates."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import pandas as pd

from modelavg import design as designs
from modelavg._options import read_rng, read_workers
from modelavg._typing import Array
from modelavg.candidates import as_candidates
from modelavg.candidates.base import Candidates
from modelavg.candidates.listed import ListedFormulas
from modelavg.candidates.terms import names_of
from modelavg.design.mixed_terms import random_terms
from modelavg.engines.covariance import Covariance, read_covariance
from modelavg.engines.design_fitter import DesignFitter
from modelavg.exceptions import big_number, check_choice, check_count, silenced
from modelavg.families.base import Family
from modelavg.families.mixed import composed_family
from modelavg.methods import as_method, defaults
from modelavg.methods.base import space_of
from modelavg.methods.procedure import Procedure
from modelavg.methods.treatment import Treatment, for_many_controls
from modelavg.results.results import ModelAverageResults
from modelavg.search.settings import MCMC, FitSettings, Guided

Missing = Literal["drop", "raise"]
WeightType = Literal["frequency", "sampling", "precision"]


class _RowNumbers(NamedTuple):
    """The arguments that give each row a number, as the user passed them."""

    sample_weight: Any
    weight_type: Any
    offset: Any
    exposure: Any
    trials: Any


class ModelAverage:
    """A response, a full design and the candidate models within it.

    Most users start from `from_formula`. This constructor takes arrays or frames, with a term for
    each column. As in statsmodels no constant is added; a constant column is the intercept.

    Parameters
    ----------
    endog : array or Series
    exog : array or DataFrame
    candidates, keep, treatment, family, correlation, absorb, missing
        As in `from_formula`.
    sample_weight, weight_type, offset, exposure, trials
        As in `from_formula`.
    """

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        candidates: Any = "all",
        keep: Sequence[str] = (),
        treatment: Sequence[str] | None = None,
        family: Any = None,
        correlation: Any = None,
        absorb: Any = None,
        sample_weight: Any = None,
        weight_type: WeightType | None = None,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        missing: Missing = "drop",
    ) -> None:
        frame = designs.as_frame(exog) if isinstance(exog, pd.DataFrame) else None
        environment = designs.capture(reference=1)
        read = partial(designs.from_arrays, endog, exog, missing=missing, environment=environment)
        numbers = _RowNumbers(sample_weight, weight_type, offset, exposure, trials)
        kind = composed_family(family, correlation, absorb, random_terms([]))
        self._build(
            read, frame, as_candidates(candidates), keep, treatment, family, kind, absorb, numbers
        )

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        candidates: Any = "all",
        keep: Sequence[str] = (),
        treatment: Sequence[str] | None = None,
        family: Any = None,
        correlation: Any = None,
        absorb: Any = None,
        sample_weight: Any = None,
        weight_type: WeightType | None = None,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        missing: Missing = "drop",
        eval_env: Any = 0,
    ) -> ModelAverage:
        """Candidates within the full design that a formula gives.

        Parameters
        ----------
        formula : str
            A patsy formula, such as ``"y ~ x + C(g) + a*b"`` or ``"y ~ . - id"``. It may have
            lme4's random terms: ``(1 | g)``, ``(x | g)``, ``(0 + x | g)``, ``(x || g)``,
            ``(1 | a/b)`` and ``(1 | a:b)``. All candidates have them, and keep their slopes' terms.
        data : DataFrame or dict
        candidates : "all", "nested", AllSubsets, Nested, PenalizedPath or list of lists of terms
            Which models there are. A dict of lists names them too.
        keep : list of terms
            The terms in every candidate. The intercept always is.
        treatment : term or list of terms, optional
            The terms whose effect is wanted. They are kept, and the weights favour the controls
            that predict them (Wang, Parmigiani and Dominici 2012); see
            `ModelAverageResults.treatment_effect`. Under `IV` the endogenous terms are
            treatments, unless this is ``[]``.
        family : str or object, optional
            By default least squares, ``"gaussian"``. ``"logit"`` (``"binomial"``), ``"probit"``,
            ``"poisson"``, ``"quasibinomial"``, ``"quasipoisson"``, ``"negative-binomial"``,
            ``"gamma"``, ``"beta"``, ``"tobit"``, ``"ordinal"`` or ``"multinomial"``; one of
            statsmodels' GLM families; or a `NegativeBinomial`, `ZeroInflated`, `Hurdle`, `Beta`,
            `Tobit`, `Ordinal`, `Multinomial`, `Cox`, `AFT`, `Mixed`, `MetaRegression`, `Quantile`,
            `IV` or `Custom`.
        correlation : AR1, Spatial or Pagel, optional
            For a normal response, how the errors are correlated.
        absorb : str, array or list, optional
            Factors whose fixed effects every candidate has, such as ``["firm", "year"]``: columns,
            index levels, or a label for each row. An inner list crosses its columns. The effects
            include the intercept, and rows that are alone in a level are dropped. With d degrees
            of freedom absorbed, least squares goes on as if there were n - d rows. A
            Poisson takes any number of factors, and drops the zeros that they fit exactly. A logit
            takes one, and is then the conditional logit.
        sample_weight : str or array, optional
            A weight for each row. Like `offset`, `exposure` and `trials`, it is a column's name, an
            expression such as ``"log(effort)"``, or an array.
        weight_type : {"frequency", "sampling", "precision"}, optional
            ``"frequency"`` repeats each row so many times. ``"sampling"`` is for survey weights:
            their scale changes nothing, errors are the sandwich, and criteria use Wald statistics.
            ``"precision"`` divides the row's variance, as in WLS, or multiplies its log-likelihood.
            By default they are precisions if the family has a free scale, or if they turn a
            proportion or a rate into whole counts. Otherwise they are sampling weights, but whole
            numbers are an error, since they could be frequencies.
        offset : str or array, optional
            A term whose coefficient is 1.
        exposure : str or array, optional
            Under a log link, the time or area at risk. Its log is added to the offset.
        trials : str or array, optional
            For a binomial, the number of trials of which the response counts the successes.
        missing : {"drop", "raise"}
            What to do with rows that have a missing value. All candidates share one sample.
        eval_env : int or dict
            Where the formula's other names are found: by default among the caller's variables.

        Returns
        -------
        ModelAverage

        Examples
        --------
        >>> import modelavg as ma
        >>> from statsmodels.datasets import statecrime
        >>> data = statecrime.load_pandas().data
        >>> model = ma.ModelAverage.from_formula("murder ~ poverty + single + urban", data)
        >>> model.fit("bic").n_models
        8
        """
        frame, env = designs.as_frame(data), designs.capture(eval_env, reference=1)
        read = partial(designs.from_formula, formula, frame, missing=missing, environment=env)
        numbers = _RowNumbers(sample_weight, weight_type, offset, exposure, trials)
        chosen = as_candidates(candidates)
        kind = composed_family(family, correlation, absorb, random_terms([formula]))
        return cls.__new__(cls)._build(
            read, frame, chosen, keep, treatment, family, kind, absorb, numbers
        )

    @classmethod
    def from_formulas(
        cls,
        formulas: Iterable[str] | Mapping[str, str],
        data: Any,
        *,
        keep: Sequence[str] = (),
        treatment: Sequence[str] | None = None,
        family: Any = None,
        correlation: Any = None,
        absorb: Any = None,
        sample_weight: Any = None,
        weight_type: WeightType | None = None,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        missing: Missing = "drop",
        eval_env: Any = 0,
    ) -> ModelAverage:
        """Candidates given as formulas, which need not be nested.

        Each is coded as patsy codes it alone, all share one sample, and coefficients are matched by
        name. Terms common to all count as kept.

        Parameters
        ----------
        formulas : list of str, or dict from name to formula
        data, keep, treatment, family, correlation, absorb, missing, eval_env
            As in `from_formula`.
        sample_weight, weight_type, offset, exposure, trials
            As in `from_formula`.

        Returns
        -------
        ModelAverage
        """
        frame, env = designs.as_frame(data), designs.capture(eval_env, reference=1)
        formulas = list(formulas) if isinstance(formulas, Iterator) else formulas
        kind = composed_family(family, correlation, absorb, random_terms(formulas))
        read = partial(designs.from_formulas, formulas, frame, missing=missing, environment=env)
        numbers = _RowNumbers(sample_weight, weight_type, offset, exposure, trials)
        return cls.__new__(cls)._build(
            read, frame, ListedFormulas(), keep, treatment, family, kind, absorb, numbers
        )

    def _build(
        self,
        read: Callable[..., designs.Design],
        frame: pd.DataFrame | None,
        candidates: Candidates,
        keep: Sequence[str],
        treatment: Sequence[str] | None,
        family: Any,
        kind: Family,
        absorb: Any,
        numbers: _RowNumbers,
    ) -> ModelAverage:
        """`read` makes the design, given the further columns that the model needs. `family` is
        as the user gave it, and `kind` has the random effects and the correlation too."""
        defaults.check_weight_type(numbers.weight_type, numbers.sample_weight)
        if numbers.trials is not None and not kind._takes_trials:
            raise ValueError("trials goes only with family=sm.families.Binomial().")
        if numbers.exposure is not None and not kind._takes_exposure:
            raise ValueError(
                "exposure goes only with a log link, as in family='poisson'. To add "
                "its log to any other linear predictor, write offset='log(name)'."
            )
        effects = designs.absorbed_inputs(absorb)
        if effects.absorbed and not kind._absorbs:
            raise ValueError(
                "absorb goes only with least squares, IV, 'poisson' and 'logit', with no random "
                f"effects. Under family={family!r:.60} an effect for each small level can bias the "
                "estimates (incidental parameters). With many rows a level, add the factor to the "
                "formula and to `keep`. Otherwise give it random effects, as in (1 | firm)."
            )
        design = read(extra=kind._inputs | effects, **numbers._asdict())
        formula = kind._terms(design)
        wanted = [
            term
            for argument, names in {"keep": keep, **kind._kept_terms}.items()
            for term in formula.find(names_of(() if names is None else names, argument), argument)
        ]
        named = names_of(() if treatment is None else treatment, "treatment")
        if named or treatment is None:
            named += tuple(kind._treatment)
        treated = formula.find(named, "treatment")
        kept = candidates._kept(formula, [*wanted, *treated])
        self._fitter = _bind(kind, design, kept)
        self._treatment = Treatment.of(treated, design, self._fitter) if named else None
        candidates = candidates._on(self._fitter.design)
        self._space = space_of(candidates, self._fitter)
        self._frame, self._candidates, self._family = frame, candidates, family
        return self

    def __getstate__(self) -> dict[str, Any]:
        """The whole frame is at hand only so that clusters can be named. A pickle drops the
        columns that the model does not use."""
        frame = self._frame
        used = None if frame is None else frame.loc[:, frame.columns.isin(self.data.columns)]
        return {**vars(self), "_frame": used}

    @property
    def formula(self) -> str | tuple[str, ...] | dict[str, str] | None:
        """The formula, or those of `from_formulas`; None for arrays."""
        return copy.copy(self._fitter.design.formula)

    @property
    def family(self) -> Any:
        """The family as it was given; None for least squares."""
        return self._family

    @property
    def endog(self) -> Array:
        """The response on the sample's rows. Read-only."""
        return _read_only(self._fitter.design.endog)

    @property
    def exog(self) -> Array:
        """The full design on the sample's rows, less the columns that were dropped. Read-only."""
        return _read_only(self._fitter.estimable_exog())

    @property
    def data(self) -> pd.DataFrame:
        """A copy of the raw columns that the model uses, on the sample's rows."""
        return self._fitter.design.data.copy()

    @property
    def nobs(self) -> int:
        """The number of rows in the sample."""
        return self._fitter.nobs

    @property
    def endog_names(self) -> str:
        """The response's name."""
        return self._fitter.response

    @property
    def exog_names(self) -> list[str]:
        """The coefficients' names."""
        return list(self._fitter.names)

    @property
    def term_names(self) -> list[str]:
        """The terms' names, in the order typed."""
        return list(self._space.term_groups.by_term())

    def __repr__(self) -> str:
        space = self._space
        return (
            f"<ModelAverage of {self.endog_names!r}: {self.nobs:,} rows, {big_number(space.count)} "
            f"candidates ({space.title})>"
        )

    def fit(
        self,
        method: Any = None,
        *,
        search: Literal["auto", "enumerate", "mcmc", "guided", "local"] | MCMC | Guided = "auto",
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        retain: int = 5000,
        rng: Any = 0,
        n_jobs: int = 1,
        progress: bool | Literal["auto"] = "auto",
    ) -> ModelAverageResults:
        """Weigh the candidates and average them.

        Parameters
        ----------
        method : str or object, optional
            ``"aic"``, ``"aicc"``, ``"bic"``, ``"bma"``, ``"mallows"`` (``"mma"``), ``"jackknife"``
            (``"jma"``), ``"cv"``, ``"wals"`` or ``"equal"``; or, for options, an
            `InformationCriterion`, `WaldCriterion`, `BMA`, `WALS`, `Mallows`, `Jackknife`,
            `CrossValidation`, `PlugIn`, `Fixed` or `Select`. The default is BIC where the
            likelihood can be trusted. It is Wald BIC with clustered or HAC errors, overdispersed
            counts, quantiles, sampling weights, and a Poisson or binomial that is not counts.
        search : {"auto", "enumerate", "mcmc", "guided", "local"}, MCMC or Guided
            ``"auto"`` enumerates what takes seconds and samples the rest, by a rule on the
            problem's size: by `MCMC` for least squares, and otherwise by `Guided`. Only BMA and
            the information criteria sample. Past their exact limit, `Select` uses branch and bound,
            and weights that minimise a criterion use ``"local"``, which proves nothing.
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"}, optional
            Each model's covariance, as in statsmodels. The default is ``"nonrobust"``, but
            ``"HC0"`` (``"HC1"`` with `absorb`) where there is no true likelihood, and where the
            default method finds overdispersion, or 50 rows beyond a quantile.
            Only `PlugIn`, Wald criteria and the FIC use it for the weights.
        cov_kwds : dict, optional
            As in statsmodels. ``"groups"`` may be a column's name.
        retain : int
            The most models that the results list. Averages use them all.
        rng : int, Generator or None
            The source of everything random. The default is a fixed seed, and None a fresh one.
        n_jobs : int
            Processes, as in joblib; or threads, for a likelihood on many rows.
            The results do not depend on it.
        progress : bool or "auto"
            Whether to show a progress bar; by default once a step has taken two seconds.

        Returns
        -------
        ModelAverageResults
        """
        covariance = None
        if cov_type is not None or cov_kwds:
            kind = "nonrobust" if cov_type is None else cov_type
            covariance = read_covariance(kind, cov_kwds, partial(cluster_codes_of, self))
        procedure = procedure_of(self, method, covariance, search, retain, rng, n_jobs, progress)
        weighting = procedure.weigh(self._fitter.with_covariance(procedure.covariance), self._space)
        return ModelAverageResults(weighting, self._space, procedure, self)


def _bind(family: Family, design: designs.Design, kept: frozenset[int]) -> DesignFitter:
    """The family on the design, with the weights taken as what they are."""
    if design.weight_type == "sampling":
        design = design.with_sampling_weights()
    fitter = family._bind(design, kept)
    if design.weight_type is None and defaults.are_sampling_weights(fitter):
        with silenced():  # the first has warned
            fitter = family._bind(design.with_sampling_weights(), kept)
    defaults.check_sampling_weights(fitter)
    return fitter


def _read_only(values: Array) -> Array:
    view = values.view()
    view.flags.writeable = False
    return view


# What the rest of the package may ask of a model. As functions, these stay off its public surface.


def fitter_of(model: ModelAverage) -> DesignFitter:
    """The model's family on its sample."""
    return model._fitter


def cluster_codes_of(model: ModelAverage, labels: Any, argument: str) -> Array:
    """Codes for the sample's rows, from a column's name or a label for each row."""
    design = model._fitter.design
    design.check_ungrouped(argument)
    return designs.group_codes(labels, argument, design.used, model._frame, design.frequency)


def procedure_of(
    model: ModelAverage,
    method: Any,
    covariance: Covariance | None = None,
    search: Any = "auto",
    retain: int = 5000,
    rng: Any = 0,
    n_jobs: int = 1,
    progress: Any = False,
) -> Procedure:
    """The checked options of a fit, with the defaults that suit the data."""
    named = None if method is None else as_method(method)
    inference = defaults.choose_inference(model._fitter, model._space, named, covariance)
    if named is None and model._treatment is not None:
        inference = for_many_controls(inference, model._fitter, model._space)
    method, covariance, reason = inference
    if not isinstance(search, MCMC | Guided):
        choices = "auto", "enumerate", "mcmc", "guided", "local"
        check_choice("search", search, choices, also="MCMC(...) or Guided(...)")
        search = {"mcmc": MCMC(), "guided": Guided()}.get(search, search)
    check_count("retain", retain)
    clusters = method._clusters
    settings = FitSettings(
        search,
        int(retain),
        read_rng(rng),
        read_workers(n_jobs, progress),
        None if clusters is None else cluster_codes_of(model, clusters, "clusters"),
    )
    return Procedure(model._candidates, method, settings, covariance, reason, model._treatment)
