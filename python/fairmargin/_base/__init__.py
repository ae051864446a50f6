"""What every part may use: the estimators' root class, and checks of parameters."""
