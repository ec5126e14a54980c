"""What is mounted into each sandbox, to run before an engine or beside it."""
