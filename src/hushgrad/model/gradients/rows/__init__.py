"""A site's rows as PyTorch users have them, read for one person at a time."""
