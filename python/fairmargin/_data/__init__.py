"""From the user's containers to checked features and a `Sample`."""
