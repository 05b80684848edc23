"""Readers that turn another tool's file into a graph, with one folder for each format."""
