"""A study across real sites."""
