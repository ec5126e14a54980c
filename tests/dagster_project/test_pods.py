"""The Jobs that dagster-k8s launches with deploy/'s values, on a real API server, under deploy/'s RBAC."""

import re
from functools import partialmethod

import dagster as dg
import pytest
import yaml
from dagster._core.code_pointer import ModuleCodePointer
from dagster._core.launcher import LaunchRunContext, WorkerStatus
from dagster._core.origin import JobPythonOrigin, RepositoryPythonOrigin
from dagster._core.test_utils import create_run_for_test
from kubernetes.client import BatchV1Api

from dagster_project.jobs import STEPS
from dagster_project.sensors import run_tags
from paddock.adapters.clock import now
from paddock.adapters.ledger import claims
from paddock.domain.scheduling.plan import Work
from tests.command_line import eventually
from tests.servers.kubernetes import DEPLOY, ENGINES

pytestmark = pytest.mark.cluster

VALUES = yaml.safe_load((DEPLOY / "dagster-values.yaml").read_text())
CODE = VALUES["dagster-user-deployments"]
PODS = "/api/v1/namespaces/paddock/pods"


def launcher_as_the_chart_sets_it(kubeconfig):
    own = VALUES["runLauncher"]["config"]["k8sRunLauncher"]["runK8sConfig"]
    config = {
        "load_incluster_config": False,
        "kubeconfig_file": str(kubeconfig),
        "job_namespace": "paddock",
        "service_account_name": VALUES["serviceAccount"]["name"],
        "instance_config_map": "dagster-instance",
        "postgres_password_secret": VALUES["global"]["postgresqlSecretName"],
        "run_k8s_config": {re.sub("([A-Z])", r"_\1", part).lower(): value for part, value in own.items()},
    }
    return {"run_launcher": {"module": "dagster_k8s", "class": "K8sRunLauncher", "config": config}}


def origin_as_the_chart_sets_it(job):
    [code] = CODE["deployments"]
    context = {
        "service_account_name": CODE["serviceAccount"]["name"],
        "image_pull_secrets": CODE["imagePullSecrets"],
        "env_secrets": [secret["name"] for secret in code["envSecrets"]],
        "volume_mounts": code["volumeMounts"],
        **{part: code[part] for part in ("env", "volumes", "resources")},
    }
    pointer, image = ModuleCodePointer(code["dagsterApiGrpcArgs"][1], "defs", None), code["image"]["repository"]
    return JobPythonOrigin(job, RepositoryPythonOrigin("python", pointer, image, ["dagster"], {"k8s": context}))


def test_each_job_is_accepted_followed_and_ended_and_only_quantising_gets_a_gpu(
    in_cluster, kubernetes, stores, tmp_path, monkeypatch
):
    strictly = partialmethod(BatchV1Api.create_namespaced_job, field_validation="Strict")
    monkeypatch.setattr(BatchV1Api, "create_namespaced_job", strictly)
    platform, kubeconfig = in_cluster(), kubernetes.kubeconfig(tmp_path / "dagster.json", kubernetes.token("dagster"))

    def scheduled():
        pods = kubernetes.items(f"{PODS}?labelSelector=dagster/job&fieldSelector=spec.nodeName!=")
        return len(pods) == len(STEPS) and {pod["metadata"]["labels"]["dagster/job"]: pod["spec"] for pod in pods}

    with dg.instance_for_test(launcher_as_the_chart_sets_it(kubeconfig)) as instance:
        launcher, runs = instance.run_launcher, []
        for job in STEPS:
            with platform.ledger.write() as db:
                tags = run_tags(platform, claims.add(db, Work(job), job, now(), None))
            runs.append(create_run_for_test(instance, job, tags=tags, job_code_origin=origin_as_the_chart_sets_it(job)))
            launcher.launch_run(LaunchRunContext(runs[-1], None))
        pods = eventually(scheduled, 60)
        assert launcher.check_run_worker_health(runs[0]).status == WorkerStatus.RUNNING
        assert "forbidden" not in launcher.get_run_worker_debug_info(runs[0]).lower()
        assert all(launcher.terminate(run.run_id) for run in runs)
    kubernetes.http.delete(f"{PODS}?labelSelector=dagster/job&gracePeriodSeconds=0")

    assert not [secret for secret in stores.secrets if secret in str(pods)]
    assert {pod["serviceAccountName"] for pod in pods.values()} == {"paddock-runs"}
    quantising = pods.pop("quantize")
    assert quantising["containers"][0]["resources"]["requests"] == {"cpu": "1", "memory": "2Gi", "nvidia.com/gpu": "1"}
    assert quantising["nodeSelector"] == {"nvidia.com/gpu.present": "true"} and quantising["nodeName"] != "plain-1"
    assert "nvidia" not in str(pods)


@pytest.mark.parametrize("account", ["dagster", "paddock-runs", "paddock-portal"])
def test_no_account_reads_a_secret_enters_a_pod_or_changes_a_policy(kubernetes, account):
    def may(verb, resource, namespace, group="", subresource=""):
        asked = {"verb": verb, "resource": resource, "namespace": namespace, "group": group, "subresource": subresource}
        review = {"spec": {"user": f"system:serviceaccount:paddock:{account}", "resourceAttributes": asked}}
        answer = kubernetes.http.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", json=review)
        return answer.json()["status"]["allowed"]

    for space in ("paddock", ENGINES):
        assert not may("get", "secrets", space) and not may("create", "pods", space, subresource="exec")
        assert not may("delete", "networkpolicies", space, "networking.k8s.io")
    assert may("create", "jobs", "paddock", "batch") == (account == "dagster")
    assert may("create", "deployments", ENGINES, "apps") == (account == "paddock-runs")
