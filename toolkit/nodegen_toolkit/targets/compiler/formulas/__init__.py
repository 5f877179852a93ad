"""The arithmetic that the compiler does on formulas: normal forms, polynomials and equations."""
