from paddock.domain.portal.access import Allowances


def test_an_allowance_refills_at_its_rate_and_a_refusal_uses_none():
    allowances = Allowances()
    assert [allowances.take("a", 2, at) for at in (0, 0, 0, 15, 30, 30)] == [0, 0, 30, 15, 0, 30]
    assert [allowances.take("a", 2, 9999) for _ in range(3)] == [0, 0, 30]


def test_only_so_many_callers_are_remembered():
    allowances = Allowances(most_callers=2)
    assert [allowances.take(who, 1, 0) for who in "abacab"] == [0, 0, 60, 0, 60, 0]
