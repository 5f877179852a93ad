"""Gradients and training steps. The GraphBuilder's methods lead here."""

from nodegen_toolkit.training.optimizers import Adam, AdamW, optimizer_state

__all__ = ["Adam", "AdamW", "optimizer_state"]
