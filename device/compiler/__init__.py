"""From a graph to a program for a target: plans, tile mappings, cycles and memory."""
