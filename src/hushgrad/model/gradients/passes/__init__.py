"""Forward and backward passes in which no person's rows can reach another's gradient."""
