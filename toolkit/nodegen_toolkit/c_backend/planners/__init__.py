"""For each kind of instruction, the function that chooses its template, tiles and tasks."""
