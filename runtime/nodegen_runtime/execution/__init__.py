"""Runs the final IR: programs, their memory and state, and hooks around instructions."""
