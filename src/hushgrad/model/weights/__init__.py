"""A model's weights and updates: their names, which of them travel, and flat values."""
