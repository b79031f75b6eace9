"""What users see: progress in a terminal, a log or a notebook, plots, and HTML."""
