"""A node's side: the mod, its settings, and what it lets out."""
