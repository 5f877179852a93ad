"""Draws valid random programs for a device, and compares the ways of running them."""
