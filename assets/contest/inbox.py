from assets.sources import campaign
from assets.step import Report, step
from paddock.domain.checks import Check
from paddock.services.contest.inbox import take_files
from paddock.services.platform import Platform

CHECKS = {"accepted": "Each dropped file could be submitted."}


@step("contest/inbox", None, deps=[campaign], uses=["ledger", "objects"], checks=CHECKS, group_name="sources")
def inbox(platform: Platform, _: str) -> Report:
    """The files last taken from the inbox. It does not wait for the device."""
    taken, refused = take_files(platform)
    if not taken and not refused:
        return Report({}, is_repeat=True)
    reason = " ".join(f"{name}: {cause}" for name, cause in refused.items()) or None
    metadata = {"submitted": ", ".join(patch.id for patch in taken) or None, "refused": reason}
    return Report(metadata, [Check(name="accepted", passed=not refused, reason=reason)])
