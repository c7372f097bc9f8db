"""Finding the best tree: the search, and the loops around it for limits and worst cases."""
