"""How a space of candidates is covered. Each search is a function that returns `ModelWeights`."""
