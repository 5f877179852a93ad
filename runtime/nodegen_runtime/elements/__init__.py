"""Turns `element` formulas into nests of loops, and runs those in NumPy."""
