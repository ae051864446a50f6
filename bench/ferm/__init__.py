"""The experiments of Donini et al. (NeurIPS 2018). See docs/evidence/ferm.md."""
