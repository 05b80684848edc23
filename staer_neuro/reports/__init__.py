"""What is shown to people: the HTML page, tables and plots. Nothing here reads a run."""
