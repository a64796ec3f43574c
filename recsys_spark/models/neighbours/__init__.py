"""ItemCF and UserCF. `spec` has their settings and trains them, and `blocks` is what tasks do."""
