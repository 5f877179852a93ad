"""Writes the pages of the manual that come from the source: the API and the commands."""
