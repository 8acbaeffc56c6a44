"""Reports for people and for CI servers: HTML and JUnit XML."""
