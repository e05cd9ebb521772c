"""What a `Receiver` is made of: opening messages, and adding them up."""
