"""From a function to a program: the passes, their pipeline, and the hooks of a backend."""
