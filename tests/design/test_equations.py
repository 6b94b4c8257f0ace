"""Designs with columns for several equations code new rows as they code the sample."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from modelavg import design as designs
from modelavg.design.equations import repeated, with_equation, with_intercept


def build(sample, formula="k ~ 0 + a", side="b*g"):
    extra = designs.ExtraInputs(formulas={"side": side})
    return designs.from_formula(formula, sample, extra=extra, environment=designs.capture())


@pytest.mark.parametrize(
    ("widen", "column", "source"),
    [
        (with_intercept, "Intercept", "1"),
        (lambda design: repeated(design, ["p: ", "q: "]), "q: a", "a"),
        (lambda design: with_equation(design, "side", "z_"), "z_b:g[T.v]", "b * (g == 'v')"),
    ],
)
def test_the_added_columns(sample, widen, column, source):
    design = pickle.loads(pickle.dumps(widen(build(sample))))
    assert (design.sample.exog[:, design.columns.index(column)] == sample.eval(source)).all()
    assert_array_equal(design.encoder.encode(sample.tail()).exog, design.sample.exog[-5:])


def test_a_second_equation_has_terms_of_its_own(sample):
    design = with_equation(build(sample), "side", "z_")
    product = design.terms[-1]
    assert design.encoder.term_name("z_g:b") == product.name == "z_b:g"
    assert {design.terms[term].name for term in product.parents} == {"z_b", "z_g"}
    assert list(np.array(design.columns)[list(product.columns)]) == ["z_b:g[T.v]", "z_b:g[T.w]"]


def test_two_coefficients_never_share_a_name(sample):
    with pytest.raises(ValueError, match="'z_b' would name two coefficients"):
        with_equation(build(sample.assign(z_b=sample["c"]), "k ~ z_b"), "side", "z_")
