"""Choosing `lam` and the bandwidth."""
