"""The report of the speed benchmark."""
