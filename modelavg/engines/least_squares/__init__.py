"""Least squares. Only this folder knows the layout of the triangular factor."""
