"""Keys, groups, masks, the envelope, and the folders and servers that carry files."""
