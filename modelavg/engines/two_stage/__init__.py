"""Instrumental variables: two-stage least squares of each candidate."""
