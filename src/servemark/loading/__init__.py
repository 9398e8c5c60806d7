"""Loads an endpoint that is already running: what `servemark load` does."""
