from service.workers.board import Board


def test_workers_share_one_memory_budget_and_a_dead_one_frees_its_part():
    board = Board(2)
    first, second = board.memory_budget(0, 10), board.memory_budget(1, 10)
    assert first.take(8)
    assert not second.take(3)
    assert second.take(2)
    second.give_back(2)
    board.clear(0)
    assert second.take(10)
