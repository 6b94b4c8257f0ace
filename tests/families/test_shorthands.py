"""A string stands for a family with its defaults."""

import pytest
import statsmodels.api as sm
from numpy.testing import assert_array_equal

import modelavg as ma

MEANINGS = {
    "logit": ("z", sm.families.Binomial()),
    "probit": ("z", sm.families.Binomial(sm.families.links.Probit())),
    "poisson": ("k", sm.families.Poisson()),
    "gamma": ("p", sm.families.Gamma()),
    "negative-binomial": ("k", ma.NegativeBinomial()),
    "ordinal": ("wins", ma.Ordinal()),
    "multinomial": ("g", ma.Multinomial()),
}


@pytest.mark.filterwarnings("ignore::modelavg.InferenceWarning")
@pytest.mark.parametrize("name", MEANINGS)
def test_a_shorthand_is_its_family(sample, name):
    response, family = MEANINGS[name]
    short, long = (
        ma.ModelAverage.from_formula(f"{response} ~ a + b", sample, family=given).fit()
        for given in (name, family)
    )
    assert_array_equal(short.params, long.params)


def test_a_misspelt_one_is_refused(sample):
    with pytest.raises(ValueError, match="Did you mean 'poisson'"):
        ma.ModelAverage.from_formula("k ~ a", sample, family="Poison")
