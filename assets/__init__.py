"""The Dagster assets: each calls a service and reports metadata."""
