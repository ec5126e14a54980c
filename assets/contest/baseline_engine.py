from dagster_project.assets.contest.round_draw import round_draw
from dagster_project.assets.events import Report
from dagster_project.assets.partitions import ACCELERATOR, rounds
from dagster_project.assets.step import ON_ENGINES, step
from paddock.domain.engine import SERVER_NAMES
from paddock.services.contest.rounds import prepare_baseline
from paddock.services.platform import Platform


@step("contest/baseline_engine", rounds, deps=[round_draw], uses=ON_ENGINES, kinds=set(SERVER_NAMES), pool=ACCELERATOR)
def baseline_engine(platform: Platform, round_id: str) -> Report:
    """The unpatched engine, and the questions that it wrote for each seat's first launch. It waits, frozen."""
    if prepared := prepare_baseline(platform, round_id):
        reference, engine = prepared
        questions = [question for stretch in reference.stretches for question in stretch.questions]
        metadata = {
            "digest": engine and engine.lease.image_digest,
            "start_seconds": engine and engine.lease.start_seconds,
            "timing": reference.mode,
            "reply_tokens": sum(question.reply_length for question in questions),
            "truncated_prompts": sum(question.truncated for question in questions),
            "prompts": len(questions),
            "stop_prompts": len(reference.stop_questions),
        }
        return Report(metadata, is_repeat=engine is None)
    return Report()
