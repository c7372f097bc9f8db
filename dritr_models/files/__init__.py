"""Bytes to tables and back, and one frozen schema for each version of a file format."""
