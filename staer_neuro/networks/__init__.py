"""The built-in networks, each a function that builds a graph, and the executor that trains one."""
