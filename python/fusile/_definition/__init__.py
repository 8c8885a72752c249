"""nvFuser's Python API, in both of its dialects, on top of the graph builder."""
