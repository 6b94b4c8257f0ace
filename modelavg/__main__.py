"""`python -m modelavg`: a demonstration on data that ships with statsmodels."""

from __future__ import annotations

import modelavg as ma

FORMULA = "murder ~ poverty + single + hs_grad + white + urban"


def main() -> None:
    from statsmodels.datasets import statecrime

    # The District of Columbia is a city, and far from every state.
    data = statecrime.load_pandas().data.drop("District of Columbia")
    model = ma.ModelAverage.from_formula(FORMULA, data)
    fits = {
        "BIC": model.fit("bic"),
        "Bayes": model.fit(ma.BMA("hyper-g")),
        "Mallows": model.fit("mallows"),
        "Jackknife": model.fit("jackknife"),
    }
    print(f"Murders per 100,000 people in the 50 US states, 2009.\n{FORMULA}\n")
    print(fits["BIC"].summary(top=3, blocks=["header", "coefficients", "models"]), end="\n\n")
    print(ma.compare(fits).summary(columns=["inclusion"], order="inclusion"))


if __name__ == "__main__":
    main()
