"""One reader a format: from another tool's file to a graph."""
