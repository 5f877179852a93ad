"""The backend interface, the compile pipeline and the NumPy interpreter."""
