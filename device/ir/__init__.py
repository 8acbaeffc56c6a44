"""The graph: number formats, operations, and how to build, check and rewrite one."""
