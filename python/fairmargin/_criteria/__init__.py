"""What a fairness criterion asks of scores and of rates."""
