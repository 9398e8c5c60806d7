"""Runs bundles: their environments, processes, ports and cores. It knows no stack and no model."""
