"""Per-sample gradients: each person's contribution, kept apart so that it can be clipped."""
