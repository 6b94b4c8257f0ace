"""The plots: what is drawn is read back from the figure, and no text may overlap."""

import itertools
import pickle

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from modelavg.report import plots
from modelavg.report.plots.effects import Curve

pytestmark = pytest.mark.filterwarnings("ignore:Glyph", "error:constrained_layout")

# Read as mathematics, the first would stop the drawing with an error.
AWKWARD = [r"$\nosuch$", "_a", "I(x < 3)", "收入", "years_of_schooling_" * 3 + "men"]


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def names_of(count):
    return [*AWKWARD, *(f"x{i}" for i in range(count))][:count]


def arguments(names):
    rng, count = np.random.default_rng(0), len(names)
    share = pd.Series(rng.random(count), names)
    signs = pd.DataFrame(rng.integers(-1, 2, (count, 30)), names)
    weights = pd.Series(
        np.sort(rng.dirichlet(np.ones(30)))[::-1] * 0.9,
        [" + ".join(signs.index[signs[j] != 0]) or "1" for j in signs],
    )
    fits = pd.DataFrame(rng.normal(size=(count, 5)), names, AWKWARD)
    grid = np.linspace(-1, 3, 50)
    band = pd.DataFrame({"coef": share, "lower": -share, "upper": 1})
    return {
        "plot_weights": (weights, False),
        "plot_inclusion": (share, share / 2),
        "plot_inclusion_by_fit": (fits.clip(0, 1),),
        "plot_models": (signs, weights),
        "plot_coefficients": (band, AWKWARD[0]),
        "plot_variance": (pd.DataFrame({"total": share, "between_share": share}),),
        "plot_posterior": (AWKWARD[0], grid, np.exp(-(grid**2)), 0.3),
        "plot_size": (pd.DataFrame({"weight": rng.dirichlet(np.ones(count + 1)), "prior": 0.01}),),
        "plot_convergence": (share, fits.clip(0, 1)),
        "plot_comparison": (fits.mask(fits > 1), abs(fits)),
        "plot_losses": (pd.DataFrame({"loss": share, "difference": share, "difference_se": 0.1}),),
        "plot_jointness": (fits.mask(fits > 1).T.corr(min_periods=4), "Q", False, "unknown", ""),
        "plot_specifications": (
            AWKWARD[0],
            pd.DataFrame({"coef": weights - 0.01, "lower": -0.01, "upper": 1, "weight": weights}),
            signs.T != 0,
            0.1,
            "95% interval",
            AWKWARD[0],
        ),
        "plot_effect": (
            [Curve(name, band, np.empty((0, count))) for name in AWKWARD[:2]],
            AWKWARD[0],
            AWKWARD[2],
            None,
            AWKWARD[0],
        ),
        "plot_survival": (
            [pd.DataFrame({"survival": np.exp(-1 - grid), "lower": 0, "upper": 1}, grid)]
            * len(names[:12]),
            names[:12],
            AWKWARD[0],
            True,
            AWKWARD[0],
        ),
        "plot_calibration": (dict.fromkeys(names[:5], (grid / 5 + 0.3, grid > 1)), None),
        "plot_confounders": (pd.DataFrame({"treatment": share, "outcome": 1 - share**2}),),
        "plot_weight_paths": (fits.T,),
    }


def labels(figure):
    return [text.get_text() for text in figure.axes[0].get_yticklabels()]


def notes(figure):
    return " ".join(text.get_text().replace("\n", " ") for text in figure.axes[0].texts)


def text_boxes(figure):
    figure.draw_without_rendering()
    ax = figure.axes[0]
    texts = [*ax.texts, ax.title, ax.xaxis.label, ax.yaxis.label]
    texts += ax.get_legend().get_texts() if ax.get_legend() else []
    for axis, k in ((ax.xaxis, 0), (ax.yaxis, 1)):
        low, high = sorted(axis.get_view_interval())
        texts += [t for t in axis.get_ticklabels() if low <= t.get_position()[k] <= high]
    extent = mpl.text.Text.get_window_extent  # an annotation's own would take in its line
    return [(t.get_text(), extent(t).padded(-0.5)) for t in texts if t.get_text()]


@pytest.mark.parametrize("count", [1, 15, 60])
@pytest.mark.parametrize("name", plots.__all__)
def test_no_text_overlaps_or_leaves_the_figure_and_no_setting_changes(name, count):
    before = dict(mpl.rcParams)
    figure = getattr(plots, name)(*arguments(names_of(count))[name])
    figure.axes[0].set_title("A title that the user adds")
    boxes = text_boxes(figure)
    assert not [(a, b) for (a, p), (b, q) in itertools.combinations(boxes, 2) if p.overlaps(q)]
    assert not [a for a, box in boxes if figure.bbox.count_contains(box.corners()) < 4]
    assert dict(mpl.rcParams) == before
    assert plt.get_fignums() == [figure.number]


@pytest.mark.parametrize("name", plots.__all__)
def test_the_callers_axes_are_used(name):
    figure = plt.figure()
    ax = figure.subfigures(1, 2)[0].subplots()
    given = arguments(names_of(2))[name]
    assert getattr(plots, name)(*given, ax) is figure
    assert ax.has_data()
    assert len(plt.get_fignums()) == 1
    with pytest.raises(TypeError, match="ax must be one matplotlib Axes"):
        getattr(plots, name)(*given, figure)


def test_of_many_terms_the_top_are_shown_and_the_plot_says_so():
    inclusion = pd.Series(np.linspace(0, 1, 1000), [f"x{i}" for i in range(1000)])
    for ax in (None, plt.subplots(figsize=(4, 2))[1]):
        figure = plots.plot_inclusion(inclusion, None, ax)
        shown = labels(figure)
        assert shown == list(inclusion.index[::-1][: len(shown)])
        assert f"the {len(shown)} of 1,000 terms" in notes(figure)
        boxes = [text.get_window_extent() for text in figure.axes[0].get_yticklabels()]
        assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))


def test_names_are_kept_whole():
    figure = plots.plot_inclusion(pd.Series(0.5, AWKWARD))
    assert [label.replace("\n", "") for label in labels(figure)] == AWKWARD


def test_weights_keep_their_order_or_go_heaviest_first():
    weights = pd.Series([0.2, -0.1, 0.9], ["a", "b", "c"])
    for ordered, order in ((True, "abc"), (False, "cab")):
        figure = plots.plot_weights(weights, ordered)
        assert labels(figure) == list(order)
        assert_allclose([bar.get_width() for bar in figure.axes[0].patches], weights[list(order)])


def test_long_model_labels_show_what_differs():
    terms = [f"I(x{i} + 1)" for i in range(41)]
    nested = pd.Series(1 / 42, [" + ".join(terms[:k]) or "1" for k in range(42)])
    assert labels(plots.plot_weights(nested, True))[2:] == [f"… + {t}" for t in terms[1:]]
    models = [terms[:40], terms[:39], terms[1:], terms[:1]]
    figure = plots.plot_weights(pd.Series([0.4, 0.3, 0.2, 0.1], map(" + ".join, models)), False)
    assert labels(figure) == [
        "best",
        f"best − {terms[39]}",
        f"best − {terms[0]} + {terms[40]}",
        terms[0],
    ]


@pytest.mark.parametrize("scale", [1e-9, 1e-4, 2e-3, 1e4, 1e9])
def test_ticks_do_not_overlap_in_any_units(scale):
    table = scale * pd.DataFrame({"coef": [0.1], "lower": [-1.8], "upper": [1.8]})
    boxes = text_boxes(plots.plot_coefficients(table))
    assert not [(a, b) for (a, p), (b, q) in itertools.combinations(boxes, 2) if p.overlaps(q)]


def test_thousands_of_weights():
    weights = pd.Series(1e-4, [f"m{i}" for i in range(5000)])
    assert "20 heaviest of 5,000 listed, with 0.2%" in notes(plots.plot_weights(weights, False))
    weights.iloc[77] = 0.5
    assert "number 78: m77" in notes(plots.plot_weights(weights, True))


def test_the_model_maps_columns_are_as_wide_as_their_weights_and_differ_in_grey():
    figure = plots.plot_models(pd.DataFrame([[1, -1, 0]], ["x"]), pd.Series([0.5, 0.2, 0.1]))
    mesh = figure.axes[0].collections[0]
    assert_allclose(mesh.get_coordinates()[0, :, 0], [0, 0.5, 0.7, 0.8])
    grey = mesh.to_rgba(mesh.get_array())[0, :, :3] @ [0.299, 0.587, 0.114]
    assert np.diff(grey).min() > 0.25
    assert "80% of the weight" in notes(figure)


def test_the_spike_at_zero_is_read_on_the_probability_scale():
    grid = np.linspace(1, 2, 9)
    ax, right = plots.plot_posterior("x", grid, np.full(9, 0.7), 0.3).axes
    assert right.get_ylim() == (0, 1)
    assert_allclose(right.lines[0].get_xydata(), [[0, 0], [0, 0.3]])
    assert ax.get_xlim()[0] < 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("beforehand", [True, False])
@pytest.mark.parametrize("scale", ["xscale", "yscale"])
def test_a_posterior_on_a_log_axis(scale, beforehand):
    ax, grid = plt.figure(layout="constrained").add_subplot(), np.linspace(1, 2, 9)
    ax.set(**{scale: "log"} if beforehand else {})
    figure = plots.plot_posterior("x", grid, 1 / grid, 0.3, ax)
    ax.set(**{scale: "log"})
    figure.draw_without_rendering()
    assert all(
        ax.bbox.contains(*point) for point in ax.transData.transform(ax.lines[0].get_xydata())
    )
    assert "exactly 0: 0.300" in ax.get_legend().get_texts()[1].get_text()


def test_degenerate_values_draw():
    nan = pd.DataFrame(np.nan, ["x"], ["lower", "upper", "between_share"]).assign(
        coef=0.0, total=0.0
    )
    given = arguments([])
    for figure in [
        plots.plot_coefficients(nan, ""),
        plots.plot_variance(nan),
        plots.plot_posterior("x", np.zeros(3), np.zeros(3), 1.0),
        *(
            getattr(plots, f"plot_{n}")(*given[f"plot_{n}"])
            for n in ("inclusion", "models", "size", "convergence", "variance")
        ),
    ]:
        figure.draw_without_rendering()


@pytest.mark.parametrize("own", [False, True])
def test_a_notebook_that_shows_the_figure_closes_it(monkeypatch, own):
    figure = plots.plot_inclusion(
        pd.Series([1.0], ["a"]), pd.Series([0.5], ["a"]), plt.gca() if own else None
    )
    figure._repr_mimebundle_(include=None, exclude=None)
    assert plt.fignum_exists(figure.number)
    monkeypatch.setattr(plt, "get_backend", lambda: "module://matplotlib_inline.backend_inline")
    figure._repr_mimebundle_()
    assert not plt.get_fignums()
    assert labels(pickle.loads(pickle.dumps(figure))) == ["a"]
