"""All that is particular to vLLM: its build, its command line and its routes."""
