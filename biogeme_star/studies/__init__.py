"""Many fits: starts, replicates and folds."""
