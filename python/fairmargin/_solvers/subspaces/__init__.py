"""The directions in which groups' mean rows differ."""
