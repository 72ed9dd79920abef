"""Train one model against chosen threats, or fine-tune a user's, and compare it before and after."""
