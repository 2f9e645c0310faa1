"""From a fit to Biogeme's results and files."""
