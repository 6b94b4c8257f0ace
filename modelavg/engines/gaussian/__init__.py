"""A normal response with a covariance."""
