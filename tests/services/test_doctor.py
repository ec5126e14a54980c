"""The doctor, with faults planted in the machine, in a small server that stands for the engine, and in the cluster."""

import re
from dataclasses import replace

import pytest

from paddock import demo
from paddock.adapters import gpus
from paddock.adapters.engines import sandbox
from paddock.adapters.engines.launcher import FailedStart
from paddock.adapters.images.layers import TREE
from paddock.domain.errors import PlatformFault
from paddock.judge.evidence import Reference
from paddock.judge.measuring.sides import BaselineFailure
from paddock.services.arena import engines as arena_engines
from paddock.services.arena.deployment import deploy_engine
from paddock.services.arena.progress import get_model
from paddock.services.arena.weights import fetch_weights
from paddock.services.contest import engines
from paddock.services.contest.campaigns import read_manifest
from paddock.services.upkeep.doctor import examine
from paddock.services.upkeep.engine_check import examine_engine, sample_rules, try_engine
from tests import needs
from tests.command_line import paddock_json
from tests.sample_models import GPT2, enter, open_arena
from tests.servers.kubelet import container
from tests.servers.kubernetes import DEPLOY, needs_kserve
from tests.servers.registry import answering
from tests.servers.running import free_port

STEPS = ["memory plan", "baseline", "start", "isolation", "greedy request", "sampled request", "freeze and thaw"]
NO_NVCC = """
loads = json.loads
def sample(text):
    if loads(text)["temperature"]:
        print("RuntimeError: Could not find nvcc and default cuda_home='/usr/local/cuda' doesn't exist")
        __import__("os")._exit(1)
    return loads(text)
json.loads = sample
serve(9)"""


def failures(findings):
    return {each.name: f"{each.found} {each.fix}" for each in findings if not each.ok}


def tried(platform, spec):
    try:
        return failures(try_engine(platform, spec, platform.objects))
    finally:
        platform.engines.reap(keep=())


@pytest.mark.engine
@pytest.mark.benchmark
@needs.sandbox
def test_real_vllm_passes_in_the_sandbox(home):
    findings = paddock_json("doctor", "--engine")["findings"]
    assert [each["name"] for each in findings[-7:]] == STEPS and "with a cache of" in findings[-5]["found"]


@pytest.mark.engine
@pytest.mark.cluster
@pytest.mark.benchmark
def test_real_vllm_passes_as_a_pod(in_cluster, kubelet, build, tmp_path):
    registry = in_cluster().registry
    kubelet.environment = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0", "OMP_NUM_THREADS": "1"}
    base = registry.reference(registry.push_base(build.layer(), {}, "vllm"))
    text = re.sub('image = ".*', f'image = "{base}"\nsite_packages = "/{TREE}"', (DEPLOY / "campaign.toml").read_text())
    text = text.replace("prompts.jsonl", str(demo.CAMPAIGN.with_name("prompts.jsonl")))
    (rules := tmp_path / "first.toml").write_text(f'{text}[engine]\nflags = ["--enforce-eager", "--dtype", "float32"]')
    findings = paddock_json("doctor", "--engine", "--campaign", rules)["findings"]
    assert [each["name"] for each in findings[-7:]] == STEPS and "100-" in findings[-5]["found"]


@needs.sandbox
@pytest.mark.parametrize(
    ("code", "sandboxed", "step", "said"),
    [
        (NO_NVCC, True, "sampled request", "Could not find nvcc.* Install the CUDA 13 toolkit.* log is /"),
        ("raise RuntimeError('The NVIDIA driver on your system is too old')", True, "start", "too old.* driver 580"),
        ("serve(9)", False, "isolation", "can connect out.* Install bubblewrap"),
    ],
)
def test_a_fault_on_one_machine_is_named_with_its_remedy(platform, one_script, code, sandboxed, step, said):
    [(name, failure)] = tried(platform, one_script(platform, code, sandboxed)).items()
    assert name == step and re.search(said, failure)


@pytest.mark.cluster
def test_a_fault_in_a_cluster_is_named_with_its_remedy(in_cluster, kubelet, one_script):
    spec = one_script(platform := in_cluster(engines="deployment", schedule_timeout_s=3))
    assert tried(platform, spec) == {}
    kubelet.enforces_policy = False
    assert "enforces NetworkPolicy" in tried(platform, replace(spec, trusted=True))["isolation"]
    many = replace(spec, settings=spec.settings.but(gpus=4))
    assert re.search(r"Insufficient nvidia\.com/gpu.* that many GPUs free", tried(platform, many)["start"])
    kubelet.fault = container({"waiting": {"reason": "ErrImagePull", "message": "unauthorized"}})
    assert re.search("pulled: unauthorized.* kubernetes.image_pull_secrets", tried(platform, spec)["start"])


@pytest.mark.cluster
def test_an_old_runtime_an_old_driver_and_small_gpus_are_named(in_cluster, kubernetes):
    def node(runtime, driver, mib):
        labels = {"nvidia.com/cuda.driver.major": driver, "nvidia.com/gpu.memory": mib}
        change = {"metadata": {"labels": labels}, "status": {"nodeInfo": {"containerRuntimeVersion": runtime}}}
        kubernetes.patch("/api/v1/nodes/h100-1/status", change).raise_for_status()

    node("containerd://1.7.27", "570", "46068")
    fixes = [fix for _, _, fix in in_cluster().engines.examine() if fix]
    node("containerd://2.1.4", "580", "81559")
    assert fixes[0] == "Upgrade containerd to 2.1, and driver to 580, or later."
    assert fixes[1].startswith("Set gpu_memory_gib = 45.0") and len(fixes) == 2


@pytest.mark.cluster
@needs_kserve
def test_an_old_kubernetes_and_an_old_kserve_are_named(in_cluster, kubernetes):
    def older(request):
        if request.path.startswith("/version"):
            return 200, {}, b'{"gitVersion": "v1.30.9-eks-1"}'
        if request.command == "POST" and "/inferenceservices" in request.path:
            return 403, {}, b'{"message": "[none] is not a supported autoscaler class type"}'
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        answer = kubernetes.http.request(request.command, request.path, content=request.body, headers=headers)
        return answer.status_code, {}, answer.content

    with answering(older) as host:
        first, second = (fix for _, _, fix in in_cluster(url=f"http://{host}").engines.examine() if fix)
    assert "Kubernetes to 1.31" in first and "KServe is 0.15.1 or later" in second


def test_an_old_driver_and_a_missing_compiler_device_file_and_index_are_named(with_gpus, tmp_path, monkeypatch):
    platform = with_gpus(driver="570.172.08")
    (gpus.DEV / "nvidia-uvm").unlink()
    monkeypatch.setattr(sandbox, "GPU_PATH", str(tmp_path))
    monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{free_port()}/simple")
    failed = failures(examine(platform.home))
    assert failed.keys() >= {"driver", "device files", "nvcc", "package index"} and "hub" not in failed
    with pytest.raises(PlatformFault, match=r"nvidia-uvm cannot be opened\. Run `nvidia-modprobe"):
        platform.check()


def test_gpus_that_are_split_wrongly_are_a_finding_and_not_a_crash(with_gpus):
    assert "cuda.arena_gpus is 9" in failures(examine(with_gpus("arena_gpus = 9").home))["memory plans"]
    manifest, pool = read_manifest(demo.CAMPAIGN)
    platform = with_gpus("arena_gpus = 4")
    assert (
        "rounds have 0 here" in failures(examine_engine(platform, sample_rules(platform, manifest), pool))["baseline"]
    )


@pytest.fixture
def failing(monkeypatch):
    """Has the launcher fail to start the engines whose owner `fails`."""

    def plant(platform, fails):
        def start(spec):
            if fails(spec.owner):
                raise FailedStart("the engine exited with code 1", "RuntimeError: planted")

        monkeypatch.setattr(platform.engines, "start", start)

    return plant


def test_a_model_fails_only_if_a_known_one_starts_in_its_place(platform, failing, monkeypatch):
    monkeypatch.setattr("paddock.services.sites.Site.arena_image", lambda *_: "image")
    open_arena(platform)
    model_id = fetch_weights(platform, enter(platform, GPT2)).id
    failing(platform, lambda owner: True)
    with pytest.raises(PlatformFault, match=f"not even that of {arena_engines.CONTROL_MODEL[0]}"):
        deploy_engine(platform, model_id)
    assert get_model(platform, model_id).status == "pending"
    failing(platform, lambda owner: not owner.endswith("-control"))
    assert deploy_engine(platform, model_id) is None and get_model(platform, model_id).status == "failed"


def test_on_a_gpu_a_patch_fails_to_start_only_if_the_baseline_still_does(with_gpus, campaign, failing):
    on_gpus = campaign.but(manifest=campaign.manifest.but(baseline=campaign.manifest.baseline.but(profile="cuda")))
    platform = with_gpus()
    reference, failure = Reference(mode="apart"), FailedStart("the engine exited with code 1", "")
    platform.objects.save(read_manifest(demo.CAMPAIGN)[1])
    rig = engines.rig_of(platform, on_gpus, "demo-r1", None, "seed")
    failing(platform, lambda _: True)
    with pytest.raises(BaselineFailure):
        rig.launch(reference, [], "")
    failing(platform, lambda owner: "unchanged" in owner)
    assert rig.launch(reference, [], "").failure == f"{failure} (RuntimeError: planted)"
