"""Models for the scripts that audit other frameworks' networks."""
