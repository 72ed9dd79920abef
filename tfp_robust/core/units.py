"""How norms and budgets are written."""

NORMS = {"linf": "L∞", "l2": "L₂"}


def budget(epsilon: float, norm: str = "linf") -> str:
    """As people write it: 0.10, 8/255 or 0.005."""
    if norm != "linf" or not epsilon:
        return f"{epsilon:g}"
    if epsilon == round(epsilon, 2):
        return f"{epsilon:.2f}"
    return f"{epsilon * 255:g}/255" if epsilon == round(epsilon * 1020) / 1020 else repr(epsilon)
