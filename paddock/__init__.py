"""Open competitions on LLM serving."""
