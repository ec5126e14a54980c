"""Finding, claiming and watching the work of both tracks."""
