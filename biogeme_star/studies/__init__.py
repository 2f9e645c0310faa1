"""One fit, and many: starts, replicates and folds."""
