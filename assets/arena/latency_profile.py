import dagster as dg

from assets.arena.stress_metrics import stress_metrics
from assets.partitions import ACCELERATOR, models
from assets.step import PlatformResource, Results, report, step
from paddock.domain.arena.figures import throughput_3p7s
from paddock.services.arena.assessment import profile_latency


@step("arena/latency_profile", models, deps=[stress_metrics], kinds=["vllm"], pool=ACCELERATOR)
def latency_profile(context: dg.AssetExecutionContext, platform: PlatformResource) -> Results:
    """Throughput and latency at several numbers of clients, on an engine that takes no other traffic."""
    if (facts := profile_latency(platform, context.partition_key).facts).latencies:
        metadata = facts.model_dump(mode="json", include={"latencies", "gpu_counts"})
        yield from report(context, [], {**metadata, "throughput_3p7s": throughput_3p7s(facts.latencies)})
