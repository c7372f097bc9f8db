"""Models and problems as files: exports, instances, and the comparison of solvers."""
