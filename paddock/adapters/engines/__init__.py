"""Running an engine: from a verified image, in a sandbox, under a lease."""
