"""The parts of `fairmargin.torch`. These modules import PyTorch."""
