from collections import Counter

from tests.engine.fuzz.campaign import fuzz, originals
from tests.engine.test_conformance import all_cases


def test_mutated_models_run_or_are_refused(pytestconfig):
    results = [*fuzz(originals(all_cases(pytestconfig)), range(120))]
    assert [(number, finding) for number, _, finding in results if finding] == []
    outcomes = Counter(outcome for _, outcome, _ in results)
    assert min(outcomes[x] for x in ("refused at load", "ran", "ran between guard pages")) > 5
