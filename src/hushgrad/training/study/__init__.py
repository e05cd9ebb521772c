"""A study across real sites: its file, and the exchange of sealed letters through a store."""
