"""The one reader of the tables that users bring: CSV, TSV, JSON, JSON Lines and Parquet."""
