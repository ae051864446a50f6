"""`FairClassifierCV`. Pickles name `classifier` and `outputs`, so those must not move."""
