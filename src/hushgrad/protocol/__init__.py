"""Rounds, and the parties that exchange their messages."""
