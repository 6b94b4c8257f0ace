"""Mixed models: the family, its random part, and a fitter for each kind of response."""
