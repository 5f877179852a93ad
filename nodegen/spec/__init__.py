"""Reads spec files into checked, positioned data."""
