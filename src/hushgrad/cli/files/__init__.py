"""The commands that play a round by files."""
