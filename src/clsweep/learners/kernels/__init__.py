"""All numba and LLVM code."""
