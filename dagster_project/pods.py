"""What a run asks of Kubernetes, beyond what `deploy/dagster-values.yaml` gives every run."""

import json

from paddock.adapters.settings import KubernetesSettings


def gpu_run_tags(settings: KubernetesSettings) -> dict[str, str]:
    """The tags that give a run a GPU. They go on the run, since the run launcher reads no step's tags."""
    gpu = {settings.gpu_resource: "1"}
    config = {
        "container_config": {"resources": {"requests": gpu, "limits": gpu}},
        "pod_spec_config": {
            "node_selector": settings.node_selector,
            "tolerations": [each.model_dump(exclude_none=True) for each in settings.tolerations],
        },
    }
    return {"dagster-k8s/config": json.dumps(config, sort_keys=True)}
