"""The server's side: the wrapper around a strategy."""
