"""`Term`, the one scalar IR, with its rule for types and its NumPy form."""
