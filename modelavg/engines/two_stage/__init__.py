"""Instrumental variables: two-stage least squares, with one first stage for all the candidates."""
