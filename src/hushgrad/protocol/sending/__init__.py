"""What a `Sender` is made of: its budget, its error feedback, and its part in a group."""
