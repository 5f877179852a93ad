"""Rewrites the pickles of earlier releases in the form that nodegen reads now."""
