"""The standard specs' `functions`, under the names by which the first release's packs call them."""

from nodegen_runtime import standard

_RENAMED = {"scratch_bytes": "convolution_scratch", "scale_type": "response_scale"}


def __getattr__(name: str) -> object:
    return getattr(standard, _RENAMED.get(name, name))
