"""The published study, rerun."""
