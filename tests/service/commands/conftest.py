import pytest

from service.cli import main


@pytest.fixture
def inferd(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder, checks its status, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def inferd(*arguments, status=0):
        outcome, printed = main(list(map(str, arguments))), capsys.readouterr()
        assert outcome == status, printed
        return printed.out + printed.err if status else printed.out

    return inferd
