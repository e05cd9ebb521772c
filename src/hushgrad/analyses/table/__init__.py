"""The baseline table: the flow of people, then each column described overall and by group."""
