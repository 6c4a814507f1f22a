from service.store.feed import Feed
from service.store.folder import Folder


def test_a_reader_gets_just_what_came_after_its_start(tmp_path):
    folder, readers = Folder(tmp_path), []
    writers = Feed(folder), Feed(folder)
    for count in range(20):
        readers.append(Feed(folder))
        assert readers[-1].start() == count
        writers[count % 7 == 0].announce(f"m{count}")
    for start, reader in enumerate(readers):
        assert reader.poll() == {f"m{count}" for count in range(start, 20)}
        assert reader.poll() == set()


def test_a_damaged_entry_is_passed_over(tmp_path):
    feed = Feed(Folder(tmp_path))
    feed.start()
    feed.announce("a"), feed.announce("b")
    (tmp_path / "changes/0000000001.json").write_text("{")
    assert feed.poll() == {"b"}
