"""One folder for each study: its settings, its experiment and its report."""
