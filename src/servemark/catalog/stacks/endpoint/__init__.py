"""The user's own server, already running."""

from servemark.catalog.recipe import Stack

STACK = Stack("endpoint", (), (), (), None, rank=201, start_s=0.0)
