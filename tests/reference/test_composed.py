"""Averages of composed models, against loops over glmmTMB, pscl, survival, metafor and nlme."""

import json

import pandas as pd
import pytest
from agreement import shared_file
from numpy.testing import assert_allclose

import modelavg

CASES = """
    grouseticks_nested verbagg_crossed epil_slope salamanders_negbin salamanders_inflated
    gasoline_beta biochemists_hurdle affairs_tobit veteran_weibull veteran_lognormal bcg_meta
    calendars_meta ovary_ar1 meuse_spatial anoles_pagel fatalities_poisson_absorbed
    infert_conditional_logit
"""


def table(name):
    return pd.read_csv(shared_file(f"data/{name}"), index_col=0)


@pytest.mark.parametrize("name", CASES.split())
def test_the_average_agrees(name):
    (case,) = (c for c in json.loads(shared_file("composed.json").read_text()) if c["id"] == name)
    data = pd.read_csv(shared_file(f"data/{case['data']}"))
    res = eval(case["call"], {**vars(modelavg), "data": data, "table": table})
    for field, wanted in case["expected"].items():
        if field == "top_weights":
            got = res.weights.nlargest(len(wanted))
        elif field == "predict":
            got = res.predict(data.iloc[:3])
        else:
            got = getattr(res, field)
        if isinstance(wanted, dict):
            got, wanted = got[list(wanted)], list(wanted.values())
        assert_allclose(got, wanted, case["rtol"], case["atol"], err_msg=field)
