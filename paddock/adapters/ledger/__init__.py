"""The ledger: the only record of status. Each module holds the queries of one subject, given a connection."""
