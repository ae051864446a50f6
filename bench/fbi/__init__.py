"""The FBI-loss beside the baselines of its paper, on small networks. See docs/evidence/fbi.md."""
