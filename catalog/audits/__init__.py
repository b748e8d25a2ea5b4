"""The audit of a study's masks, cohort and folds. It needs no training."""
