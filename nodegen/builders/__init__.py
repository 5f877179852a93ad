"""Builds the typed model of an op set from spec entries. All checks happen here."""
