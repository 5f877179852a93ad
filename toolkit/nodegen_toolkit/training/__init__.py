"""Optimizers for `GraphBuilder.differentiate`, and state for one that you write yourself."""

from nodegen_toolkit.training.optimizers import Adam, AdamW, optimizer_state

__all__ = ["Adam", "AdamW", "optimizer_state"]
