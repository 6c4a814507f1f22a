from service.workers.board import Board


def test_workers_share_one_memory_budget_and_a_dead_one_frees_its_part():
    board = Board(2)
    first, second = board.memory_budget(0, 10), board.memory_budget(1, 10)
    assert first.take(8)
    assert (second.take(3), second.held) == (False, 8)
    assert second.take(2)
    second.give_back(2)
    board.clear(0)
    assert second.take(10)


def test_runs_on_a_gpu_share_a_budget_of_their_own():
    board = Board(2)
    first, second = (board.memory_budget(worker, 10, on_gpu=True) for worker in range(2))
    assert board.memory_budget(0, 10).take(10)
    assert (first.take(8), second.take(3)) == (True, False)
