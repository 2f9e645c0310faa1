"""Log likelihoods and their derivatives on weighted units, block by block."""
