"""How a batch of candidates is fitted. Each folder is one engine, with its own kernels."""
