"""Names the mistake: judges the same outputs against the layer with one thing changed."""
