"""What makes the comparison of an engine's two rounds fail."""

from .compare import CHANGED, FIRST, LOADED, SERVED, Round, faults


def round_of(first="aaa", served="aaa", changed="bca", shared=1, trouble=None):
    """Each letter is one replica's output."""
    row = {"trouble": trouble, "gpus": [{"shared_bytes": shared}]}
    return Round(outputs={FIRST: first, SERVED: served, CHANGED: changed}, rows={LOADED: [row]})


def only_fault(plain, shared):
    (fault,) = faults(plain, shared, must_share=True)
    return fault


def test_equal_rounds_pass():
    assert not list(faults(round_of(), round_of(), must_share=True))


def test_a_wrong_output_is_named():
    assert f"replica 2 at '{SERVED}'" in only_fault(round_of(), round_of(served="aba"))
    assert f"replica 3 at '{CHANGED}'" in only_fault(round_of(), round_of(changed="bcb"))


def test_rounds_that_can_show_nothing_do_not_pass():
    assert "without the preload" in only_fault(round_of(first="aab"), round_of(first="aab"))
    assert "output of its own" in only_fault(round_of(changed="aaa"), round_of(changed="aaa"))


def test_right_outputs_do_not_pass_where_weightpool_stood_aside():
    assert "no keeper" in only_fault(round_of(), round_of(trouble="no keeper"))
    assert "nothing was shared" in only_fault(round_of(), round_of(shared=0))
    assert not list(faults(round_of(), round_of(shared=0), must_share=False))
