"""The generator: YAML specs in, a Python package of ops out. Its interface is the command."""
