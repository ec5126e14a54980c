"""The API. It takes keys in the Authorization header, and never reads a cookie."""
