"""What each method hides, and from whom."""

# Past this total, the guarantee lets an observer tell two data sets apart almost surely.
WEAK_EPSILON = 20


def hidden(method: str, epsilon: float | None) -> str:
    """One line, for a method as the user names it."""
    if epsilon is None:
        if method == "secure":
            return "each site's update, from the server too; not people, from the model"
        return "updates, from eavesdroppers; nothing from the server"
    if epsilon > WEAK_EPSILON:
        return "updates, from eavesdroppers; at this epsilon, little from the server"
    if method == "secure":
        return "each person, from the server, another site and the model's users"
    return "each client's whole data, from the server and everyone else"
