"""Keys, masks, the envelope and the second channel."""
