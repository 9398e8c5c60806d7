"""Carries out an experiment: host, verify, load and monitor, store."""
