"""What generated packages are made of, above both IRs: op sets, builders, IRGen and patterns."""
