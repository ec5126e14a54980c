"""Gets a release of an engine, and builds it once, in the cache."""
