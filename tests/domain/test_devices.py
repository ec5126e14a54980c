from paddock.domain.scheduling.devices import Layout, Reservation

FOUR = dict.fromkeys("abcd", 80)


def test_the_gpus_that_are_not_set_aside_hold_rounds_and_none_holds_two():
    layout = Layout.of_gpus(FOUR, 2)
    assert (layout.for_round(1, []), layout.for_round(2, [])) == (("a",), ("a", "b"))
    assert (layout.for_round(1, [Reservation("a", "x-r1")]), layout.for_round(2, [Reservation("a", "x-r1")])) == (
        ("b",),
        None,
    )


def test_models_are_spread_over_the_arenas_gpus_and_a_large_one_takes_several():
    layout = Layout.of_gpus(FOUR, None)
    assert layout.for_engine(30, [Reservation("c", "one", 10)]) == ("d",)
    assert layout.for_engine(100, [Reservation("c", "one", 10)], gpus=2) == ("d", "c")
    assert layout.for_engine(30, [Reservation("c", "one", 50), Reservation("d", "other", 50)]) is None


def test_both_tracks_take_turns_on_a_single_gpu_and_either_may_fill_it():
    layout = Layout.of_gpus({"a": 80}, None)
    assert (layout.parallel, layout.shared_gpu, layout.for_round(1, [Reservation("a", "one", 10)])) == (
        False,
        "a",
        ("a",),
    )
    assert (layout.for_engine(72, []), layout.for_engine(73, [])) == (("a",), None)
    assert Layout.of_gpus(FOUR, None).shared_gpu is None


def test_in_a_cluster_a_round_takes_one_slot_however_many_gpus_it_asks_for():
    assert Layout.of_cluster(2, 4, 80).for_round(8, [Reservation("slot-1", "x-r1")]) == ("slot-2",)
