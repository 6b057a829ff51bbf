"""Validation and conversion, once for everyone. Private."""
