apiVersion: v1
kind: Namespace
metadata:
  name: paddock
  labels:
    # The chart's own images run as root.
    pod-security.kubernetes.io/enforce: baseline
---
# Submitters' code runs here. Keep no secret in it but one that can only pull images.
apiVersion: v1
kind: Namespace
metadata:
  name: paddock-engines
  labels:
    pod-security.kubernetes.io/enforce: restricted
