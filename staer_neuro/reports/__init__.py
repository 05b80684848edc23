"""Descriptions of runs, bundles and data for people: the HTML report, tables and plots."""
