"""Loops compiled for the CPU: all of the package's numba and LLVM code, one file for each job.

Read these only to change speed. Each file says what plain computation it stands in for.
"""
