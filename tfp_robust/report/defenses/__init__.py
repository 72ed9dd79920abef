"""The report on defenses."""
