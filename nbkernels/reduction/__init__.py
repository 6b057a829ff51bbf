"""Fewer columns: principal and canonical components, scaling, hashing and an autoencoder."""
