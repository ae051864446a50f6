"""The two forms of the PyTorch loss. These modules import PyTorch."""
