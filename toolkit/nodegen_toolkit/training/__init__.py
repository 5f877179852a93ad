"""Gradients and training steps. The GraphBuilder's methods lead here."""
