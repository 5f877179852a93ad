"""Writes a function as a folder of C that builds and runs without Python."""
