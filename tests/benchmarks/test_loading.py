import json
import sys

import pytest

from benchmarks import loading


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_every_figure_is_measured(small_zoo, capsys):
    assert loading.main(["dense", f"--zoo={small_zoo}", "--threads=1", "--json"]) == 0
    [row] = json.loads(capsys.readouterr().out)["rows"]
    assert {"first s", "cached MB", "ort peak MB", "new shape ms"} < row["figures"].keys()
    assert all(figure > 0 for figure in row["figures"].values())
