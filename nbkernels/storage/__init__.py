"""Saved models. `_container` lays out a file, `_values` its header, and `_schema` its classes."""
