"""The slow, plainly right way: one statsmodels fit for each model, and the textbook formulas.

Nothing here imports modelavg. A model is a tuple of its optional terms, in the order typed.
"""

import copy
import itertools
import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import patsy
import statsmodels.api as sm
from scipy import optimize, special, stats


def label(model):
    return " + ".join(model) or "1"


def factors(term):
    return set(term.split(":"))


def parents(term, terms):
    return [other for other in terms if factors(other) < factors(term)]


def subsets(
    terms, keep=(), min_size=0, max_size=None, together=(), exclusive=(), requires=None,
    heredity=True,
):  # fmt: skip
    """Every subset of the terms outside `keep` that meets the constraints."""
    optional = [term for term in terms if term not in keep]
    needs = {term: parents(term, terms) * heredity for term in terms}
    for term, others in (requires or {}).items():
        needs[term] = needs[term] + list(others)
    most = len(optional) if max_size is None else max_size
    found = []
    for count in range(min(most + sum(len(s) - 1 for s in together), len(optional)) + 1):
        for model in itertools.combinations(optional, count):
            held = {*model, *keep}
            if (
                min_size <= size(model, together) <= most
                and all(held.issuperset(needs[term]) for term in model)
                and all(held.issuperset(s) or held.isdisjoint(s) for s in together)
                and all(len(held.intersection(s)) <= 1 for s in exclusive)
            ):
                found.append(model)
    return found


def size(model, together=()):
    return len(model) - sum(len(s) - 1 for s in together if s[0] in model)


def nested(order, terms):
    return [tuple(t for t in terms if t in order[:k]) for k in range(len(order) + 1)]


def normalised(logs):
    return np.exp(logs - special.logsumexp(logs))


def simplex_gap(weights, gradient):
    """For a convex criterion, a bound on how far `weights` leave it above its minimum."""
    return gradient @ weights - gradient.min()


def profile_loglike(fit):
    """A statsmodels GLM's log-likelihood, maximised over the scale."""

    def loss(log_scale):
        weight, scale = fit.model.var_weights, np.exp(log_scale)
        return -fit.family.loglike(fit.model.endog, fit.mu, weight, scale=scale)

    return -optimize.minimize_scalar(loss, np.log(fit.scale) + np.array([-1, 1]), tol=1e-12).fun


class Loop:
    """Fits each of `models` on the columns that patsy gives the full formula.

    `data` has no gaps. `sample_weight`, `offset` and `trials` name its columns.
    """

    def __init__(
        self, response, terms, data, models=None, *, keep=(), together=(), intercept=True,
        family=None, sample_weight=None, offset=None, trials=None, cov_type="nonrobust",
        cov_kwds=None,
    ):  # fmt: skip
        self.terms, self.keep, self.data, self.family = list(terms), list(keep), data, family
        self.models = subsets(terms, keep) if models is None else list(models)
        self.labels = [label(model) for model in self.models]
        self.sizes = np.array([size(model, together) for model in self.models])
        self.n_units = size([term for term in terms if term not in keep], together)
        matrix = patsy.dmatrix(" + ".join([str(int(intercept)), *terms]), data, NA_action="raise")
        self.info, self.exog = matrix.design_info, np.asarray(matrix)
        self.names, self.nobs = self.info.column_names, len(data)
        self.y = np.asarray(patsy.dmatrix(f"0 + {response}", data))[:, -1]
        self.extras = {"weight": (sample_weight, 1), "offset": (offset, 0), "trials": (trials, 1)}
        self.weight, self.offset, self.trials = (self.extra(name, data) for name in self.extras)
        self.precision, self.outcome = self.weight * self.trials, self.y / self.trials
        self.covariance = {}
        if cov_type != "nonrobust":
            options = dict(cov_kwds or {})
            use_t = options.pop("use_t", cov_type == "cluster")
            self.covariance = {"cov_type": cov_type, "cov_kwds": options, "use_t": use_t}
        self.always = self.mask(["Intercept"] * intercept + self.keep)
        self.holds = np.array([self.always | self.mask(model) for model in self.models])
        self.n_params = self.holds.sum(axis=1)
        self.scaled = family is None or isinstance(
            family, sm.families.Gaussian | sm.families.Gamma | sm.families.InverseGaussian
        )

    def extra(self, name, data):
        column, default = self.extras[name]
        return (
            np.full(len(data), float(default)) if column is None else data[column].to_numpy(float)
        )

    def mask(self, terms):
        mask = np.zeros(len(self.names), dtype=bool)
        for term in terms:
            mask[self.info.term_name_slices[term]] = True
        return mask

    def fit(self, columns, rows=slice(None), **options):
        exog, y, offset = self.exog[rows][:, columns], self.y[rows], self.offset[rows]
        if self.family is None:
            return sm.WLS(y - offset, exog, self.weight[rows]).fit(**options)
        if self.extras["trials"][0] is not None:
            y = np.column_stack([y, self.trials[rows] - y])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", sm.tools.sm_exceptions.DomainWarning)
            family = copy.deepcopy(self.family)
            model = sm.GLM(y, exog, family, offset=offset, var_weights=self.weight[rows])
            return model.fit(tol=1e-11, tol_criterion="params", maxiter=200, **options)

    @cached_property
    def fits(self):
        return [self.fit(columns, **self.covariance) for columns in self.holds]

    @cached_property
    def full(self):
        return self.fit(slice(None), **self.covariance)

    def each(self, name):
        return np.array([getattr(fit, name) for fit in self.fits])

    @cached_property
    def llf(self):
        """statsmodels takes a GLM's at the Pearson scale. Here it is at the best one."""
        if not (self.family and self.scaled):
            return self.each("llf")
        return np.array([profile_loglike(fit) for fit in self.fits])

    def information(self, name, dispersion=None):
        """AIC, AICc or BIC of each model."""
        values = self.each("aic" if name != "bic" else "bic_llf" if self.family else "bic")
        values = values + 2 * (self.each("llf") - self.llf)
        if dispersion is not None:
            values = values + 2 * self.llf * (1 - 1 / dispersion)
            values = values + (np.log(self.nobs) if name == "bic" else 2)
        if name != "aicc":
            return values
        m = self.n_params + self.scaled + (dispersion is not None)
        with np.errstate(divide="ignore"):
            return values + 2 * m * (m + 1) / np.maximum(self.nobs - m - 1, 0)

    def smoothed(self, name, log_prior=0.0, dispersion=None):
        weights = normalised(log_prior - self.information(name, dispersion) / 2)
        return self.average(weights, dispersion or 1.0)

    def steps(self, values, direction):
        """The position at which moves by one term end."""
        now = len(self.models) - 1 if direction == "backward" else 0
        moves = {"forward": (1,), "backward": (-1,), "both": (1, -1)}[direction]
        while True:
            here = self.models[now]
            near = [
                k
                for k, model in enumerate(self.models)
                if len({*model} ^ {*here}) == 1 and len(model) - len(here) in moves
            ]
            if not near or values[near].min() >= values[now]:
                return now
            now = near[np.argmin(values[near])]

    # Model priors, as logs that need not be normalised

    def bernoulli(self, chances):
        return np.array(
            [
                sum(np.log(p if term in model else 1 - p) for term, p in chances.items())
                for model in self.models
            ]
        )

    def beta_binomial(self, a, b):
        return special.betaln(a + self.sizes, b + self.n_units - self.sizes)

    def dilution(self):
        exog, bases = self.exog * np.sqrt(self.weight)[:, None], {}
        for term in set(self.terms) - set(self.keep):
            given = exog[:, self.always | self.mask(parents(term, self.terms))]
            bases[term] = np.linalg.qr(_residual(exog[:, self.mask([term])], given))[0]
        stacks = (np.hstack([exog[:, :0], *(bases[t] for t in model)]) for model in self.models)
        return np.array([np.linalg.slogdet(x.T @ x)[1] for x in stacks])

    # Errors, a column a model, times the root of the sample weight

    def residuals(self):
        return self.each("wresid").T

    def leave_one_out(self):
        bases = (np.linalg.qr(fit.model.wexog)[0] for fit in self.fits)
        return self.residuals() / np.column_stack([1 - (q**2).sum(axis=1) for q in bases])

    def out_of_fold(self, splits):
        """The test rows of all the folds, and each model's predictions of them."""
        blocks = []
        for train, test in splits:
            fits = [self.exog[test][:, held] @ self.fit(held, train).params for held in self.holds]
            blocks.append(self.inverse_link(np.array(fits) + self.offset[test]).T)
        return np.concatenate([test for _, test in splits]), np.vstack(blocks)

    def fold_errors(self, splits):
        rows, means = self.out_of_fold(splits)
        return (self.y[rows, None] - means) * np.sqrt(self.weight[rows, None])

    def deviance(self, rows, mean):
        return self.family.deviance(self.outcome[rows], mean, self.precision[rows])

    def inverse_link(self, linear):
        return linear if self.family is None else self.family.link.inverse(linear)

    def largest_scale(self):
        """Mallows' s² for listed models."""
        return self.fits[np.lexsort((self.each("ssr"), -self.n_params))[0]].scale

    # Averages

    def aligned(self, weights):
        """A Series of weights by label, as an array over the models."""
        assert set(weights.index) <= set(self.labels)
        return weights.reindex(self.labels, fill_value=0.0).to_numpy()

    def average(self, weights, dispersion=1.0):
        params, cov = np.zeros(self.holds.shape), np.zeros((*self.holds.shape, len(self.names)))
        for k, (held, fit) in enumerate(zip(self.holds, self.fits)):
            params[k, held], cov[k][np.ix_(held, held)] = fit.params, fit.cov_params()
        df = self.nobs - self.n_params + (0 if self.family is None else np.inf)
        if self.covariance.get("use_t"):
            df = np.array([getattr(fit, "df_resid_inference", fit.df_resid) for fit in self.fits])
        noise = self.each("scale") * (1.0 if self.family is None else dispersion)
        return Average(self, np.asarray(weights), params, dispersion * cov, noise, df)

    def bayes(self, g, kept="flat", log_prior=0.0):
        """Zellner's prior with a fixed g."""
        root = np.sqrt(self.weight)
        exog, y = self.exog * root[:, None], (self.y - self.offset) * root
        flat = self.always if kept == "flat" else self.mask(["Intercept"])
        z, nu, t = exog[:, flat], self.nobs - flat.sum(), g / (1 + g)
        total, onto = np.sum(_residual(y, z) ** 2), _pseudo_inverse(z)
        params, cov = np.zeros(self.holds.shape), np.zeros((*self.holds.shape, len(self.names)))
        logs, noise = np.empty((2, len(self.models)))
        for k, (held, fit) in enumerate(zip(self.holds, self.fits)):
            own, left = held & ~flat, fit.ssr / total
            logs[k] = (nu - own.sum()) / 2 * np.log1p(g) - nu / 2 * np.log1p(g * left)
            noise[k] = total * (1 - t + t * left) / (nu - 2)
            inverse = _pseudo_inverse(_residual(exog[:, own], z))
            params[k, own] = t * fit.params[own[held]]
            params[k, flat] = onto @ (y - exog[:, own] @ params[k, own])
            # All the coefficients, as a linear function of those under the g-prior.
            carry = np.eye(len(self.names))[:, own]
            carry[flat] = -onto @ exog[:, own]
            cov[k] = t * noise[k] * (carry @ inverse) @ (carry @ inverse).T
            cov[k][np.ix_(flat, flat)] += noise[k] * onto @ onto.T
        weights, df = normalised(logs + log_prior), np.full(len(logs), nu)
        return Average(self, weights, params, cov, noise, df, (nu - 2) / nu, logs)


def _pseudo_inverse(x):
    q, r = np.linalg.qr(x)
    return np.linalg.solve(r, q.T)


def _residual(y, x):
    q = np.linalg.qr(x)[0]
    return y - q @ (q.T @ y)


@dataclass
class Average:
    """Weights, and by model: padded coefficients, their covariance, error variance and df."""

    loop: Loop
    weights: np.ndarray
    params: np.ndarray
    cov: np.ndarray
    noise: np.ndarray
    df: np.ndarray
    #: A t distribution's squared scale over the variance given here.
    squeeze: float = 1.0
    log_bayes_factors: np.ndarray | None = None

    def project(self, rows):
        return self.params @ rows.T, np.einsum("ij,kjl,il->ki", rows, self.cov, rows, optimize=True)

    def split(self, loc, var, weights=None):
        """The mean, and the variance within and between models."""
        weights = self.weights[:, None] if weights is None else weights
        mean = (weights * loc).sum(axis=0)
        return mean, (weights * var).sum(axis=0), (weights * (loc - mean) ** 2).sum(axis=0)

    def cdf(self, x, loc, var, weights=None):
        weights = self.weights[:, None] if weights is None else weights
        scale = np.sqrt(self.squeeze * var)
        smooth = stats.t.cdf((x - loc) / np.where(scale > 0, scale, 1), self.df[:, None])
        return (weights * np.where(scale > 0, smooth, x >= loc)).sum(axis=0)

    def pdf(self, x, loc, var):
        scale = np.sqrt(self.squeeze * var)
        safe = np.where(scale > 0, scale, 1)
        return self.weights @ (stats.t.pdf(x, self.df[:, None], loc, safe) * (scale > 0))

    def predictions(self, new):
        """By model and row: the linear predictor and the mean, each with its variance; noise."""
        loop = self.loop
        rows = np.asarray(patsy.build_design_matrices([loop.info], new)[0])
        linear, linear_var = self.project(rows)
        linear = linear + loop.extra("offset", new)
        mean, slope, variance = loop.inverse_link(linear), 1.0, 1.0
        if loop.family is not None:
            slope = loop.family.link.inverse_deriv(linear)
            variance = loop.family.variance(mean.ravel()).reshape(mean.shape)
        weight = loop.extra("weight", new) if loop.family is None or loop.scaled else 1.0
        precision = weight * loop.extra("trials", new)  # a whole count keeps its family's variance
        noise = self.noise[:, None] * variance / precision
        return rows, (linear, linear_var), (mean, linear_var * slope**2), noise

    def outcome_at(self, method, y, new):
        """A new observation's "cdf" or "pdf" under a GLM, by a fine grid over each predictor."""
        loop, (linear, var) = self.loop, self.predictions(new)[1]
        z = np.linspace(-7, 7, 57)[:, None, None]
        mean, family = loop.inverse_link(linear + np.sqrt(var) * z), type(loop.family).__name__
        scale, trials = self.noise[:, None] / loop.extra("weight", new), loop.extra("trials", new)
        if family == "Binomial":
            law, y = stats.binom(trials, mean), np.round(y * trials, 9)
        elif family == "NegativeBinomial":
            law = stats.nbinom(1 / loop.family.alpha, 1 / (1 + loop.family.alpha * mean))
        else:
            law = {
                "Poisson": lambda: stats.poisson(mean),
                "Gaussian": lambda: stats.norm(mean, np.sqrt(scale)),
                "Gamma": lambda: stats.gamma(1 / scale, scale=mean * scale),
                "InverseGaussian": lambda: stats.invgauss(mean * scale, scale=1 / scale),
            }[family]()
        values = getattr(law, method if method == "cdf" or loop.scaled else "pmf")(y)
        return self.weights @ np.average(values, 0, stats.norm.pdf(z.ravel()))

    def members(self):
        """By model, the mask of the terms that it holds."""
        loop = self.loop
        held = [[t in model or t in loop.keep for t in loop.terms] for model in loop.models]
        return pd.DataFrame(held, loop.labels, loop.terms, dtype=float)
