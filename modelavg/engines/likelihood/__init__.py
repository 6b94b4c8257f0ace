"""Maximum likelihood for any distribution, with or without group effects."""
