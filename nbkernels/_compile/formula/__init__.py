"""From a kernel's `value` method to machine code.

`tracing` runs the method on the symbolic points of `symbols`, which yields a graph of `nodes`.
`plan` splits the graph into what is computed once for each point and what is computed for each
pair. `point_code`, `dense_tile` and `sparse_tile` write those parts as LLVM routines, and
`routines` hands their addresses to the rest of the package. Code that cannot be traced is
compiled as it stands by `foreign`. `adjoints` and `gradient_code` differentiate a graph.
"""
