"""What the classifiers share, from `fit`'s arguments to its warnings."""
