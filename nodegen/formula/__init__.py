"""Parses formulas, signatures and patterns into a form that is free of any target."""
