"""Published defenses against attackers who know them, and attackers who do not."""
