"""The parts of `nodegen sweep`: its points, its processes, what it keeps, and what it writes."""
