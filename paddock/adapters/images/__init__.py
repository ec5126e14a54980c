"""Engine images, written as OCI without a container daemon."""
