from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from service.errors import StoreError
from service.store import Signature, Store
from tests.service.support import snapshot

SIGNATURE = Signature(inputs=[], outputs=[])


def fill(upload, data):
    upload.open_model().write(data)
    return upload.seal({})


def add(store, model_id, data):
    with closing(store.begin_upload()) as upload:
        return store.add(model_id, upload, fill(upload, data), SIGNATURE).last_number


def test_racing_writers_get_distinct_versions(store_path):
    with ThreadPoolExecutor(8) as threads:
        numbers = list(threads.map(lambda i: add(Store(store_path), "m", bytes([i])), range(32)))
    assert sorted(numbers) == list(range(1, 33))
    store = Store(store_path)
    for index, number in enumerate(numbers):
        content = store.history("m").versions[number].content
        assert store.path(content, content.model).read_bytes() == bytes([index])


def test_racing_writers_of_equal_content_make_one_version(store_path):
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(lambda _: add(Store(store_path), "m", b"same"), range(16))) == {1}
    assert len(list(store_path.glob("uploads/*"))) == 1


def test_a_sweep_spares_an_upload_in_flight_and_takes_litter(store_path):
    writer, sweeper = Store(store_path), Store(store_path)
    with closing(writer.begin_upload()) as upload:
        content = fill(upload, b"model")
        sweeper.sweep()
        version = writer.add("m", upload, content, SIGNATURE).newest
    before = snapshot(store_path)
    (store_path / "logs/dead").mkdir()
    (store_path / "claims/dead").touch()
    (store_path / "uploads/dead").mkdir()
    (store_path / "uploads/dead/0").touch()
    (store_path / "drafts/dead.draft").touch()
    with closing(writer.begin_upload()):  # a busy store is swept too
        sweeper.sweep()
    assert snapshot(store_path) == before
    assert sweeper.path(version.content, version.content.model).read_bytes() == b"model"


DAMAGE = {
    "cut": lambda path: path.write_text("{"),
    "missing": lambda path: path.unlink(),
    "unreadable": lambda path: (path.unlink(), path.mkdir()),
    "still valid": lambda path: path.write_text(path.read_text().replace('load": "', 'load": "0')),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_log_hides_one_model_and_loses_no_file(store_path, damage):
    store = Store(store_path)
    add(store, "damaged", b"1"), add(store, "damaged", b"2")
    damage(next(store_path.glob("logs/*/0000000001.json")))
    add(store, "sound", b"3")
    before = snapshot(store_path)
    store = Store(store_path)
    assert [history.id for history in store.histories()] == ["sound"]
    with pytest.raises(StoreError, match=r"0000000001\.json"):
        add(store, "damaged", b"4")
    with pytest.raises(StoreError):
        store.sweep()
    assert snapshot(store_path) == before


def test_a_closed_upload_is_never_recorded(store_path):
    store = Store(store_path)
    with closing(store.begin_upload()) as upload:
        content = fill(upload, b"model")
    with pytest.raises(ValueError, match="closed"):
        store.add("m", upload, content, SIGNATURE)
    assert store.histories() == []


def test_a_newer_format_is_refused(store_path):
    Store(store_path)
    (store_path / "format.json").write_text('{"format": 2, "novelty": true}')
    with pytest.raises(StoreError, match=r"format 2.*upgrade"):
        Store(store_path)


def test_someone_elses_folder_is_not_adopted(store_path):
    (store_path / "uploads/photos").mkdir(parents=True)
    with pytest.raises(StoreError, match="not an inferd store"):
        Store(store_path)
