"""What Dagster loads: definitions, jobs, sensors and instance settings."""

from paddock import _aliases

_aliases.serve(__name__)
