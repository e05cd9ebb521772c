"""Pictures, from files or arrays to rows of numbers. What a picture becomes depends on no other picture."""
