from nodegen_runtime.formulas.terms import *  # noqa: F403
