"""What is done around a solver: warm starts, condensing, BSUM and the proof of an exact rule."""
