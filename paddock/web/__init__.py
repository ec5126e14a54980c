"""The portal: an HTTP API, and pages that are rendered on the server."""
