"""From a kernel's `value` method to machine code.

The modules are best read in the order in which a formula passes through them:

    nodes            the graph of a formula
    symbols          stand-ins for x and y, which record a graph as the method computes with them
    tracing          runs the method on symbols, in copies of functions that `rebinding` makes
    foreign          compiles a user's code as it stands, where it cannot be traced
    plan             splits a graph into work for each point and work for each pair
    operations       the LLVM code of each elementwise operation
    point_code       routines for one point, and for one pair
    tile             what `dense_tile` and `sparse_tile` share; they fill blocks of a Gram matrix
    routines         hands the addresses of all these routines to the rest of the package
    adjoints         differentiates a graph; `gradient_code` writes routines from the result
    slope_code       the derivatives in the constants, from which a kernel is learned
    pair_gradient    a kernel's `value_and_gradient`
    parameters       stand-ins for a kernel's fields; `parameter_code` computes them at run time

They share these words:

    feature          a number or a vector that depends on one point, such as x / scale or |x|^2
    lane             one of the numbers in a vector register
    panel            the features of as many points y as a tile has lanes, interleaved
    tile             a few points x against one panel, with the partial sums held in registers
    foreign code     a user's function that could not be traced, and is called by address
    scalar path      evaluation one pair at a time, for a formula that cannot run on tiles
"""
