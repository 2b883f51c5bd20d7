import multiprocessing
import threading

import pytest

from sk_nrsde._kernels.cpu.threads import run_each


def meet():
    """Ends only if two tasks run at once."""
    barrier = threading.Barrier(2, timeout=20)
    run_each(lambda _: barrier.wait(), 2, threads=2)


def test_each_task_runs_once_on_no_more_threads_than_allowed():
    for threads in (1, 2):
        done = []
        run_each(lambda n, done=done: done.append((n, threading.get_ident())), 500, threads)
        numbers, runners = zip(*done, strict=True)
        assert sorted(numbers) == list(range(500))
        assert len(set(runners)) <= threads


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_tasks_run_side_by_side_in_a_forked_child_too():
    meet()
    child = multiprocessing.get_context("fork").Process(target=meet)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_an_error_on_another_thread_reaches_the_caller():
    barrier, caller = threading.Barrier(2, timeout=20), threading.current_thread()

    def task(_):
        barrier.wait()
        if threading.current_thread() is not caller:
            raise MemoryError

    with pytest.raises(MemoryError):
        run_each(task, 2, threads=2)
