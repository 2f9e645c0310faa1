"""Log likelihoods with their derivatives, from general to fast."""
