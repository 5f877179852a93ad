"""Why the derived compiler cannot use an instruction, or cannot take a node."""


class Unsupported(Exception):
    """Something lies outside what the compiler can derive. The message says what, for a user."""
