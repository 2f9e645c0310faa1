"""The STAR loop and its parts. Nothing here knows Biogeme."""
