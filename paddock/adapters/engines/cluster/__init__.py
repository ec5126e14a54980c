"""Engines as pods on a Kubernetes cluster."""
