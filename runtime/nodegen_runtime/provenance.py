"""Names that are now in `operation`."""

from nodegen_runtime.operation import Origin, describe_origins, origin_of, origins, set_origins

__all__ = ["Origin", "describe_origins", "origin_of", "origins", "set_origins"]
