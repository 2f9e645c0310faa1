"""One fit: the STAR loop, its parts, and its verdict. Nothing here knows Biogeme."""
