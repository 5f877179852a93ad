"""Chooses the layouts, the tiles and the buffers of a layer."""
