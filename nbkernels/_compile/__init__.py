"""Everything that knows Numba's and LLVM's insides. Private."""
