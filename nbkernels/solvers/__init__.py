"""Supervised solvers, one algorithm a file."""
