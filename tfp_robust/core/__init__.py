"""The concepts that everything else is built on."""
