from benchmarks import http


def test_each_format_that_can_hold_a_case_answers_it_rightly(run_json, small_zoo):
    status, rows = run_json(http.main, "dense", "classifier", "--zoo", small_zoo)
    problems = {
        case: {name: outcome["problem"] for name, outcome in row["outcomes"].items()}
        for case, row in rows.items()
    }
    with_text = dict.fromkeys(["Session.run", "JSON", "npy", "npz"])
    assert problems["classifier b2"] == with_text
    assert problems["dense b5"] == with_text | {"safetensors": None}
    assert status == 0
