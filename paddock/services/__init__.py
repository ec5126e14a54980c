"""What the platform does, for assets and front doors alike."""
