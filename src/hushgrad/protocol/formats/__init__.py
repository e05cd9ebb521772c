"""The bytes of rounds, of requests to keepers, and of messages in pieces."""
