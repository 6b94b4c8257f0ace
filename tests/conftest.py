import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def sample():
    """Responses of every kind, on rows whose labels are not their positions."""
    rng, n = np.random.default_rng(0), 120
    data = pd.DataFrame(rng.normal(size=(n, 4)), rng.permutation(n) + 1000, list("abce"))
    data["g"], data["id"] = rng.choice(list("uvw"), n), np.arange(n) % 20
    data["w"], data["tries"] = rng.uniform(0.5, 2, n), rng.integers(3, 9, n)
    signal = 0.6 * data["a"] + 0.2 * data["b"]
    data["y"] = 1 + signal + rng.normal(size=n) + rng.normal(size=20)[data["id"]]
    data["wins"] = rng.binomial(data["tries"], 1 / (1 + np.exp(-signal)))
    data["z"], data["logw"] = (data["y"] > 1).astype(int), np.log(data["w"])
    data["k"] = rng.poisson(2 * data["w"] * np.exp(signal / 2) * rng.gamma(3, 1 / 3, n))
    data["p"] = rng.gamma(5, np.exp(signal / 2))
    return data


def pytest_terminal_summary(terminalreporter):
    """Say plainly that outside values went unchecked, which a count of skips does not."""
    skipped = terminalreporter.stats.get("skipped", [])
    if absent := [report for report in skipped if "not distributed with" in str(report.longrepr)]:
        terminalreporter.write_line(
            f"{len(absent)} tests against outside values (NIST, Hansen and others) were skipped: "
            "their data are not distributed with modelavg. They run where ../shared/reference "
            "holds the files.",
            yellow=True,
        )
