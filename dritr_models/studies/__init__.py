"""The papers' simulation designs, and the studies that run on them."""
