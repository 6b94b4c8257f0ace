"""Plots of labelled values. Each takes ``ax=None`` and returns the figure.

Colours are from Okabe and Ito's set. Wherever two of them carry a meaning they also differ in
lightness or in the marker, so the plots survive grey print.
"""

from modelavg.report.plots.coefficients import (
    plot_coefficients,
    plot_comparison,
    plot_posterior,
    plot_variance,
)
from modelavg.report.plots.diagnostics import plot_calibration, plot_losses
from modelavg.report.plots.effects import plot_effect
from modelavg.report.plots.robustness import plot_jointness, plot_specifications
from modelavg.report.plots.survival import plot_survival
from modelavg.report.plots.terms import (
    plot_confounders,
    plot_convergence,
    plot_inclusion,
    plot_inclusion_by_fit,
    plot_models,
)
from modelavg.report.plots.weights import plot_size, plot_weight_paths, plot_weights

__all__ = [
    "plot_calibration",
    "plot_coefficients",
    "plot_comparison",
    "plot_confounders",
    "plot_convergence",
    "plot_effect",
    "plot_inclusion",
    "plot_inclusion_by_fit",
    "plot_jointness",
    "plot_losses",
    "plot_models",
    "plot_posterior",
    "plot_size",
    "plot_specifications",
    "plot_survival",
    "plot_variance",
    "plot_weight_paths",
    "plot_weights",
]
