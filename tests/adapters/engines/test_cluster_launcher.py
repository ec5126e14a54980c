"""Engines on a real API server, scheduler and controller manager, under the accounts of deploy/."""

import json
import socket
from dataclasses import replace
from itertools import count
from urllib.parse import parse_qsl, urlsplit

import pytest

from paddock.adapters.engines.launcher import EngineSpec, FailedStart, NoPlace
from paddock.adapters.ledger import leases
from paddock.adapters.servers import USUAL
from paddock.domain.engine import Placement
from paddock.domain.errors import PlatformFault
from paddock.services.contest.campaigns import choose_campaign
from tests.command_line import eventually, paddock, paddock_json
from tests.servers.kubelet import DEPLOYMENTS, INFERENCE_SERVICES, PODS, container
from tests.servers.kubernetes import ENGINES, needs_kserve
from tests.servers.registry import answering

pytestmark = pytest.mark.cluster

SERVICES = f"/api/v1/namespaces/{ENGINES}/services"


@pytest.fixture
def platform(in_cluster, kubelet):
    return in_cluster(engines="deployment")


@pytest.mark.engine
@pytest.mark.benchmark
def test_real_vllm_starts_from_a_pods_command_image_and_weights(in_cluster, kubelet, build, demo_template):
    platform, model = in_cluster(), choose_campaign(demo_template, "demo").manifest.model
    weights = platform.hub.weights(model.repo, model.revision)
    kubelet.environment = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0", "OMP_NUM_THREADS": "1"}
    image = platform.registry.push_base(build.layer(), {}, "vllm")
    engine = platform.engines.start(
        EngineSpec("real", USUAL, image, None, lambda: weights.folder, "smol", USUAL.usual("cpu"))
    )
    assert "Paris" in engine.complete("The capital of France is", 3).text
    options = ["--model", "model", "--requests", 4, "--concurrency", 2, "--max-tokens", 3, "--ignore-eos"]
    report = paddock_json("bench", engine.lease.address, *options)
    assert (report["completed"], report["output_tokens"]) == (4, 12) and report["itl_ms"]["p50"] > 0


def test_an_engines_pod_has_gpus_and_read_only_weights_and_no_way_in_or_out(platform, one_script, kubernetes, stores):
    engine = platform.engines.start(one_script(platform, gpus=2))
    [pod] = (each["spec"] for each in kubernetes.items(PODS))
    [own] = pod["containers"]
    assert own["resources"]["limits"]["nvidia.com/gpu"] == "2" and "--tensor-parallel-size" in own["command"]
    assert pod["securityContext"]["runAsNonRoot"] and own["securityContext"]["readOnlyRootFilesystem"]
    assert {kind for volume in pod["volumes"] for kind in volume} == {"name", "image", "emptyDir"}
    assert {"name": "weights", "mountPath": "/model", "readOnly": True} in own["volumeMounts"]
    assert "envFrom" not in own and "secretKeyRef" not in json.dumps(pod)
    assert not [secret for secret in stores.secrets if secret in json.dumps(pod)]
    assert engine.placement.node == pod["nodeName"] and len(kubernetes.items(SERVICES)) == 1


def test_an_engine_runs_beside_another_or_says_why_it_cannot(in_cluster, platform, one_script):
    beside, spec = Placement(node="a100-2", gpu_model="A100"), one_script(platform)
    for owner in ("baseline", "candidate"):
        assert platform.engines.start(replace(spec, owner=owner, beside=beside)).placement == beside
    with pytest.raises(NoPlace, match=r"no node within 3 s: .*Insufficient nvidia\.com/gpu"):
        in_cluster(engines="deployment", schedule_timeout_s=3).engines.start(replace(spec, beside=beside))


def test_no_code_of_a_patch_runs_in_a_pod_that_can_connect_out(platform, kubelet, one_script, tmp_path):
    spec = one_script(platform, f"open({str(ran := tmp_path / 'ran')!r}, 'w').close(); serve(9)")
    kubelet.enforces_policy = False
    with pytest.raises(PlatformFault, match=r"can connect out\. Install a network plugin that enforces"):
        platform.engines.start(spec)
    assert not ran.exists() and not kubelet.living()
    kubelet.enforces_policy = True
    assert platform.engines.start(spec).is_ready and ran.exists()


def test_no_patch_gets_a_pod_while_a_policy_lets_it_out(platform, kubernetes, one_script):
    policies = f"/apis/networking.k8s.io/v1/namespaces/{ENGINES}/networkpolicies"
    allowing = {"metadata": {"name": "open"}, "spec": {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]}}
    kubernetes.http.post(policies, json=allowing).raise_for_status()
    try:
        with pytest.raises(PlatformFault, match="open lets engines connect out"):
            platform.engines.start(one_script(platform))
    finally:
        kubernetes.http.delete(f"{policies}/open")
    assert not kubernetes.items(PODS)


def waiting(reason):
    return container({"waiting": {"reason": reason, "message": "the node's words"}})


@pytest.mark.parametrize(
    ("status", "error", "cause"),
    [
        (waiting("ImagePullBackOff"), PlatformFault, "an image could not be pulled: the node's words"),
        (waiting("CreateContainerConfigError"), PlatformFault, "could not be created"),
        ({"phase": "Failed", "reason": "Evicted", "message": "Low on memory"}, PlatformFault, "evicted: Low on"),
        (waiting("CrashLoopBackOff"), FailedStart, "crashed and was restarted"),
        (container({"terminated": {"reason": "OOMKilled", "exitCode": 137}}), FailedStart, "ran out of memory"),
    ],
)
def test_a_start_fails_at_once_with_its_cause_and_its_culprit(platform, kubelet, one_script, status, error, cause):
    kubelet.fault = status
    with pytest.raises(error, match=cause):
        platform.engines.start(one_script(platform))


def test_a_pod_that_the_cluster_refuses_is_the_platforms_fault(platform, kubernetes, one_script):
    kubernetes.kubectl("create", "quota", "full", "--hard=pods=0", "--namespace", ENGINES)
    # A quota counts only once its controller has written this.
    status = {"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}}
    kubernetes.patch(f"/api/v1/namespaces/{ENGINES}/resourcequotas/full/status", status).raise_for_status()
    try:
        with pytest.raises(PlatformFault, match=r"refused the pod of owner: .*quota"):
            platform.engines.start(one_script(platform))
    finally:
        kubernetes.kubectl("delete", "quota", "full", "--namespace", ENGINES)


def test_a_pod_that_is_taken_away_is_the_platforms_fault(platform, kubernetes, kubelet, one_script):
    engine = platform.engines.start(one_script(platform))
    kubernetes.http.delete(f"{PODS}/{(name := kubelet.living()[0])}")
    eventually(lambda: name not in kubelet.living(), 30)
    with pytest.raises(PlatformFault, match="its pod was deleted"):
        engine.complete([1], 2)


@pytest.mark.parametrize("fail", [lambda e: e.complete([1], 2), lambda e: e.raise_if_ending()], ids=["timed", "audit"])
def test_a_failed_request_on_a_lost_node_is_the_platforms_fault(platform, kubernetes, one_script, fail):
    engine = platform.engines.start(one_script(platform, "serve(1)", request_timeout_s=1))
    lost = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    kubernetes.patch(f"/api/v1/nodes/{engine.placement.node}/status", lost).raise_for_status()
    with pytest.raises(PlatformFault, match="was lost"):
        fail(engine)
    lost["status"]["conditions"][0]["status"] = "True"
    kubernetes.patch(f"/api/v1/nodes/{engine.placement.node}/status", lost)


def test_orphans_are_reaped_and_what_others_own_is_left(platform, kubernetes, one_script, monkeypatch):
    monkeypatch.setattr("paddock.adapters.engines.cluster.api.PAGE", 1)
    kept, *orphans = (platform.engines.start(one_script(platform, owner=owner)) for owner in "abc")
    with platform.ledger.write() as db:
        for orphan in orphans:
            leases.remove(db, orphan.lease.engine_id)
    theirs = {"metadata": {"name": "theirs", "labels": {"paddock/home": "another"}}, "spec": {"clusterIP": "None"}}
    kubernetes.http.post(SERVICES, json=theirs).raise_for_status()

    platform.engines.reap(keep=["a"])

    eventually(lambda: len(kubernetes.items(PODS)) == len(kubernetes.items(DEPLOYMENTS)) == 1, 60)
    assert kept.is_ready and kubernetes.http.delete(f"{SERVICES}/theirs").is_success


def test_throttling_an_expired_token_and_dropped_watches_are_outlasted(in_cluster, kubelet, kubernetes, one_script):
    numbers, watches, met = count(1), count(), set()

    def unreliable(request):
        url = urlsplit(request.path)
        query, number = dict(parse_qsl(url.query)), next(numbers)
        if number % 3 == 0:
            met.add(status := 401 if number == 6 else 429)
            return status, {}, b"{}"
        if "watch" in query:
            if (turn := next(watches)) < 2:
                met.add(turn and 410)
                return (410, {}, b"{}") if turn else (200, {"Content-Length": 999}, b'{"type": "MODI')
            query["timeoutSeconds"] = 1
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        answer = kubernetes.http.request(request.command, url.path, params=query, content=request.body, headers=headers)
        return answer.status_code, {}, answer.content

    with answering(unreliable) as host:
        platform = in_cluster(url=f"http://{host}", engines="deployment")
        assert platform.engines.start(one_script(platform, "time.sleep(2)\nserve(9)")).complete([1], 1).token_ids
        platform.engines.stop("owner")
    assert met == {0, 401, 410, 429} and not kubernetes.items(DEPLOYMENTS)


def test_the_portals_account_can_chat_and_can_start_nothing(in_cluster, platform, one_script):
    platform.engines.start(one_script(platform))
    (portal := in_cluster("paddock-portal", engines="deployment")).check(for_portal=True)
    assert portal.engines.running("owner", 9).complete([1], 2).token_ids == (7, 7)
    with pytest.raises(PlatformFault, match=r"403.*Apply deploy/rbac\.yaml"):
        portal.engines.stop("owner")


def test_a_wrong_token_and_an_unreachable_server_are_named_at_the_start(in_cluster, kubernetes, tmp_path):
    in_cluster()
    kubernetes.kubeconfig(tmp_path / "paddock-runs.json", "wrong-token-1234")
    said = paddock("run", expect=1).stderr
    assert "refused the credential" in said and "wrong-token-1234" not in said
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        in_cluster(url=(url := f"https://127.0.0.1:{closed.getsockname()[1]}"))
        assert f"{url} cannot be reached" in paddock("portal", "--port", 0, expect=1).stderr


def test_the_doctor_passes_what_is_shipped_and_names_each_missing_right(in_cluster):
    in_cluster()
    found = {each["name"]: each["found"] for each in paddock_json("doctor")["findings"]}
    assert {"ledger", "object store", "registry", "Network policy", "Engine's object"} < found.keys()
    assert found["GPU nodes"] == "3 with 6 GPUs: A100, H100"
    in_cluster("paddock-portal")
    failed = {each["name"]: each["found"] for each in paddock_json("doctor", expect=1)["findings"] if not each["ok"]}
    assert failed["Access to pods"] == "may not list, watch" and "Access to deployments" in failed


def test_the_doctor_notices_a_policy_that_lets_engines_out(in_cluster, kubernetes):
    policies = f"/apis/networking.k8s.io/v1/namespaces/{ENGINES}/networkpolicies"
    leak = {"metadata": {"name": "leak"}, "spec": {"podSelector": {}, "egress": [{}]}}
    kubernetes.http.post(policies, json=leak).raise_for_status()
    problems = [found for _, found, fix in in_cluster().engines.examine() if fix]
    kubernetes.http.delete(f"{policies}/leak")
    assert problems == ["leak lets engines connect out"]


@needs_kserve
def test_engines_are_inference_services_unless_kserve_is_absent(in_cluster, kubelet, kubernetes, one_script):
    (platform := in_cluster()).engines.start(spec := one_script(platform))
    assert len(kubernetes.items(INFERENCE_SERVICES)) == 1 and not kubernetes.items(SERVICES)
    platform.engines.stop("owner")
    schema = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/inferenceservices.serving.kserve.io"
    kubernetes.http.delete(schema)
    try:
        eventually(lambda: kubernetes.http.get("/apis/serving.kserve.io/v1beta1").status_code == 404, 60)
        with pytest.raises(PlatformFault, match="KServe is not installed"):
            in_cluster(engines="kserve").engines.start(spec)
        assert in_cluster().engines.start(spec).is_ready and len(kubernetes.items(SERVICES)) == 1
    finally:
        kubernetes.install_kserve_schema()
