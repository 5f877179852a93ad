"""From the formulas of specs to C expressions."""
