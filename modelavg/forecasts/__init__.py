"""Combinations of forecasts that were made elsewhere."""
