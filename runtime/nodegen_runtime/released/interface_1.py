"""What packages that were generated for interface 1 leave unsaid."""


def gradient_of(result: str) -> str:
    """The input that a gradient node's result belongs to, which its name alone told."""
    return result.removesuffix("_grad")
