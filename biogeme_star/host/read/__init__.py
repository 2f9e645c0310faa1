"""From Biogeme's objects and files to ours."""
