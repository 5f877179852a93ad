"""The standard ops' Python that builds other ops: lowerings, gradients, IRGen cases and rules."""
