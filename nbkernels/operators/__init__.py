"""Gram matrices: built, multiplied without being stored, or wrapped for the solvers."""
