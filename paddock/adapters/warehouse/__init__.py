"""The warehouse: immutable Parquet files, and a DuckDB catalog that lists them by name."""
