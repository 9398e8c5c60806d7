"""Measures servemark against other load tools: `make bench`, or `python -m benchmarks -h`."""
