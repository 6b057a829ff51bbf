"""Vector routines, generated as LLVM code for the processor at hand.

Read `assembler` first: the other modules, and those of `formula`, are written in its terms.

    assembler        values, variables, loops and branches of generated code
    vector_math      exp2, log, sine and cosine on vector registers
    block_routines   products of a stored block with a vector, transposition and copying
    waves            Fourier features, and the Walsh-Hadamard transform
    scans            the choice of coordinates in greedy dual ascent
    sieve            the entries of a block that are within a bound, for neighbour searches
    gauss_code       scattering to a grid and gathering from it, for the Gauss transform
"""
