import numpy as np

from benchmarks.comparison import Outcome, compare, fastest, ratio
from benchmarks.report import milliseconds

ANSWER = np.ones(4, np.float32)


def test_only_right_answers_are_timed():
    def refuse():
        raise RuntimeError("no such\noperator")

    answers = iter([[ANSWER], [ANSWER * 2]])
    loaders = {
        "refuses": refuse,
        "right": lambda: lambda: [ANSWER],
        "crashes": lambda: refuse,
        "misshapen": lambda: lambda: [ANSWER[:2]],
        "right only once": lambda: lambda: next(answers),
    }
    outcomes = compare(loaders, [ANSWER], 1e-4, seconds=0)

    assert outcomes.pop("right").seconds is not None
    assert list(map(milliseconds, outcomes.values())) == ["fails", "fails", "wrong", "wrong"]
    assert outcomes["refuses"].problem == "RuntimeError: no such operator"
    assert outcomes["right only once"].error == 1


def test_ratios_leave_out_contenders_without_a_time():
    failed, slow, quick = Outcome(problem="no"), Outcome(seconds=4), Outcome(seconds=2)
    assert ratio(Outcome(seconds=1), fastest(failed, slow, quick)) == 0.5
    assert ratio(quick, fastest(failed)) is None
    assert ratio(failed, quick) is None
