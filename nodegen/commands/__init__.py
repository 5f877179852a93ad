"""One module per command. Each has `run(args)`, which gives the exit status."""
