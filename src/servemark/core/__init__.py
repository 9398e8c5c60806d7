"""Errors, limits, units and the plain values that every part uses."""
