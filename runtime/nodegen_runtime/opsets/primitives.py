from nodegen_runtime.formulas.numpy_primitives import *  # noqa: F403
