"""The three tasks: classes, a number, and a time to an event. All that differs between them is here."""
