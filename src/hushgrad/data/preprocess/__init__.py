"""From columns to a model's features."""
