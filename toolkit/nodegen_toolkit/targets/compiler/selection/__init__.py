"""Finds the instructions that compute a layer, and their fields for one tile."""
