"""What can go wrong between instructions and their bits."""

from nodegen_runtime import CompileError, RunError


class EncodingError(CompileError):
    """An instruction does not fit its encoding, or has none."""


class StreamError(RunError):
    """Code cannot be decoded or run. The message names the instruction and its byte offset."""
