"""What is done with finished fits: comparison, and evaluation out of sample."""
