"""The accuracy of private training on pictures."""
