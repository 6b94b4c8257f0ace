"""Hansen, Econometrics, table 28.2: the return to experience, averaged over nine wage equations."""

import numpy as np
import pandas as pd
import pytest
from agreement import shared_file

import modelavg as ma

EDUCATION = [
    "I(education >= 16)",
    "education + np.maximum(education - 9, 0)",
    " + ".join(f"I(education == {years})" for years in (12, 13, 14, 16, 18, 20)),
]
FORMULAS = [
    f"log(earnings / (hours * week)) ~ C(region) + I(marital <= 3) + {education} + "
    + " + ".join(f"I(experience**{power})" for power in range(1, degree + 1))
    for degree in (2, 4, 6)
    for education in EDUCATION
]


# The book prints 22, 38, 34 and 39. Its Mallows row follows from half the stated penalty.
@pytest.mark.parametrize(
    ("method", "weights", "gain"),
    [
        ("bic", [0, 0.9619, 0.0002, 0, 0.0379, 0, 0, 0.0001, 0], 21.86),
        ("aic", [0, 0.0247, 0.0999, 0, 0.1512, 0.4443, 0, 0.0580, 0.2219], 37.70),
        ("jackknife", [0.1736, 0, 0.0784, 0, 0.5712, 0.0149, 0, 0, 0.1618], 34.24),
        ("mallows", [0.1758, 0, 0.1179, 0, 0.5821, 0, 0, 0, 0.1242], 33.24),
    ],
)
def test_table(method, weights, gain):
    data = pd.read_csv(shared_file("data/cps09mar_asian_women.csv"))
    data["experience"] = data.age - data.education - 6
    res = ma.ModelAverage.from_formulas(FORMULAS, data).fit(method)
    np.testing.assert_allclose(res.weights, weights, atol=5e-5, rtol=0)
    start, later = res.predict(data.iloc[[0, 0]].assign(experience=[0, 30]))
    assert 100 * (later - start) == pytest.approx(gain, abs=0.005)
    powers = {f"I(experience ** {power})": 100 * 30.0**power for power in range(1, 7)}
    assert res.linear_combination(powers).coef.item() == pytest.approx(gain, abs=0.005)
