"""Sizes that vary from run to run: expressions of named dimensions, and the guards on them."""
