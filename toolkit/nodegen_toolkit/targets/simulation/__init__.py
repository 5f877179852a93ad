"""Runs encoded instructions: in the order that the hardware allows, with checks and cycles."""
