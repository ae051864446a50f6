"""Hands rows, weights and groups to other estimators, for the search and the wrapper."""
