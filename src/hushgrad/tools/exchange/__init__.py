"""A round by files: what the commands `round`, `pack` and `merge` do."""
