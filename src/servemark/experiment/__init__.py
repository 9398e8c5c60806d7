"""Experiment files: TOML, to a validated specification, to a list of trials."""
