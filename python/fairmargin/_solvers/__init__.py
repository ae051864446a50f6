"""Solvers, which turn a problem into a model, and those models."""
