"""The one fit, from checked rows to a model and what is to be said of it."""
