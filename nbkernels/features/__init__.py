"""Feature maps: exact, random and adaptive ones, Nystrom features, and random projections."""
