"""Prints the model through templates, formats the result and writes it."""
