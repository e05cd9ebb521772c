"""Users' models: their weights, their checkpoints and their per-sample gradients."""
