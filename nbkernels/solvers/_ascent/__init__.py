"""The three ways in which `sdca` climbs the dual, and their parts. `sdca` defines the symbols."""
