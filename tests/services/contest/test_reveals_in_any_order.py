"""Commitments, reveals, copies, withdrawals and expiries in any order, through the real ledger and gates."""

import io
from contextlib import suppress
from itertools import count

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from paddock.adapters.ledger import patches, submissions
from paddock.domain.contest import sealing
from paddock.domain.contest.commitment import commit
from paddock.domain.contest.hotkey import Hotkey
from paddock.domain.contest.payments import Payment
from paddock.domain.errors import Refused
from paddock.domain.workload import Pool
from paddock.services.contest import gates, intake
from paddock.services.contest.campaigns import add_campaign
from paddock.services.contest.commitments import import_payments
from paddock.services.contest.reveals import commit_sealed, reveal
from paddock.services.contest.submissions import cancel, receive, submit
from tests.sample_patches import new_file
from tests.sealed_entries import Clock, planned_intakes

KEYS = {name: Hotkey.from_seed(name.encode().ljust(32)) for name in ("author", "copier", "rival")}
# The same code, in other bytes.
FORMS = [new_file("vllm/_new.py", text) for text in ("x = 1\n", "x = 1  # mine\n")]
PEOPLE, ENTRIES = st.sampled_from(sorted(KEYS)), st.integers(0, 9)
PAYMENTS = st.tuples(st.integers(0, 3), st.booleans())


def test_no_copier_takes_a_patch_from_its_author_and_no_payment_buys_two_entries(contest, cup, monkeypatch):
    model, clock, numbers = cup(reveal={"within_hours": 2}, admission={"fee": 1}), Clock(monkeypatch), count(1)
    pool, gated, run_limited = contest.objects.load(Pool, model.manifest.workload.sha256), {}, gates.run_limited
    seen = {"displaced": 0, "expired": 0, "paid twice": 0}

    def once(work, *limits):
        # The child gives the same for the same bytes, so it is run once for each.
        if (key := (next(iter(vars(work.func.__self__).values())), work.args)) not in gated:
            gated[key] = run_limited(work, *limits)
        return gated[key]

    monkeypatch.setattr(gates, "run_limited", once)

    class Contest(RuleBasedStateMachine):
        """Nobody else knows the patch before its author has entered it. From then on, everyone does."""

        @initialize(sealed=st.booleans())
        def author_enters(self, sealed):
            self.number, self.files, self.paid = next(numbers), {}, []
            self.campaign = add_campaign(contest, model.but(name=f"c{self.number}"), pool)
            records = [self.payment(who, at) for who in KEYS for at in range(4)]
            import_payments(contest, records)
            self.enter("author", 0, sealed, (0, False))

        def payment(self, who, at):
            index, key = 4 * list(KEYS).index(who) + at, KEYS[who].address
            return Payment(tx=f"0x{self.number}f{index}", block=self.number, index=index, amount=1, hotkey=key)

        def entries(self):
            with contest.ledger.read() as db:
                return patches.of_campaign(db, self.campaign.name)

        def entry(self, at):
            return (found := self.entries())[at % len(found)]

        @rule(who=PEOPLE, form=st.integers(0, 1), sealed=st.booleans(), paying=PAYMENTS)
        def enter(self, who, form, sealed, paying):
            file = sealing.reveal_file(FORMS[form], f"{len(self.paid):032x}") if sealed else FORMS[form]
            digest = sealing.sealed_hash(self.campaign.name, KEYS[who].address, file) if sealed else None
            self.send(who, file, digest, paying)

        @rule(who=PEOPLE, at=ENTRIES, paying=PAYMENTS)
        def commit_anothers_hash(self, who, at, paying):
            if (entry := self.entry(at)).sealed_hash:
                self.send(who, self.files[entry.id], entry.sealed_hash, paying)

        def send(self, who, file, digest, paying):
            payment, received, name = self.payment(who, paying[0]), receive(io.BytesIO(file), "p"), self.campaign.name
            tx = f"{payment.block}-{payment.index}" if paying[1] else payment.tx
            signed = commit(KEYS[who], self.campaign, digest or received.patch_hash, None, tx, sealed=bool(digest))
            try:
                if digest:
                    entry, is_new = commit_sealed(contest, name, who, digest, commitment=signed)
                else:
                    entry, is_new = submit(contest, received, name, who, signed)
            except Refused as refusal:
                assert payment in self.paid and "has paid for" in str(refusal)
                seen["paid twice"] += 1
            else:
                self.files.setdefault(entry.id, file)
                self.paid += [payment] * is_new

        @rule(at=ENTRIES, of=st.none() | ENTRIES)
        def upload(self, at, of):
            with suppress(Refused):
                reveal(contest, self.entry(at).id, self.files[self.entry(at if of is None else of).id])

        @rule(at=ENTRIES)
        def withdraw(self, at):
            with suppress(Refused):
                cancel(contest, self.entry(at).id)

        @rule(hours=st.sampled_from([0.5, 3]))
        def wait(self, hours):
            clock.move(hours=hours)

        @rule(at=ENTRIES)
        def gate_one(self, at):
            with suppress(Refused):
                intake.verify_artifact(contest, self.entry(at).id), intake.patch_source(contest, self.entry(at).id)

        @rule()
        def gate_all(self):
            for entry in self.entries():
                if entry.id in planned_intakes(contest):
                    intake.verify_artifact(contest, entry.id), intake.patch_source(contest, entry.id)
            assert all(
                each.awaits_reveal or each.stage == "surface_ok" for each in self.entries() if each.status == "pending"
            )

        @invariant()
        def one_payment_one_entry(self):
            assert len({each.tx for each in self.paid}) == len(self.paid) == len(self.entries())

        @invariant()
        def the_first_to_commit_it_has_the_patch(self):
            """Of the entries that got to the gate of copies, the earliest one's submitter, and nobody else."""
            entries = self.entries()
            with contest.ledger.read() as db:
                tried = [e for e in entries if any(ev.stage == "surface_ok" for ev in submissions.events(db, e.id))]
            holders = [each for each in tried if each.status == "pending" or each.fingerprint]
            assert [each.submitter for each in holders] == [each.submitter for each in tried[:1]]

        def teardown(self):
            if hasattr(self, "campaign"):
                # An author who is still in time reveals last of all, after every copy has passed the gates.
                self.gate_all()
                if self.entry(0).awaits_reveal:
                    self.upload(0, None), self.gate_all(), self.the_first_to_commit_it_has_the_patch()
                    assert self.entry(0).fingerprint
                for entry in self.entries():
                    seen["displaced"] += bool(entry.copy_of)
                    seen["expired"] += "not revealed" in (entry.reason or "")
                    with suppress(Refused):
                        cancel(contest, entry.id)

    many = settings(max_examples=60, stateful_step_count=20, deadline=None, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(Contest, settings=settings(many, derandomize=True, database=None))
    assert all(seen.values()), seen
