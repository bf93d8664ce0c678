import psutil
import pytest

from tests.api.overlap import wait_for
from tests.api.test_tokens import STYLES, makefile
from tests.toolchain import versioned

RANK = """
    if __name__ == "__main__":
        with jobserver.Executor(max_workers=3) as executor:
            assert os.getpid() not in set(executor.map(job, [3] * 6))
    """


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_results_errors_and_the_local_cap(scripts, method):
    output = scripts.python(
        f"""
        import multiprocessing
        def nested(_):
            with jobserver.token():
                return job(2)
        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            with jobserver.Executor(4, context, os.putenv, ("SET", "early")) as executor:
                list(executor.map(nested, range(6)))
                print(executor.submit(int, "ff", base=16).result())
                print(executor.submit(subprocess.getoutput, "echo $SET").result())
                print(type(executor.submit(int, "x").exception()).__name__)
                print("pickle" in str(executor.submit(lambda: 0).exception()))
            try:
                executor.submit(int)
            except RuntimeError as error:
                print(error)
        """,
        JOBSERVER_CPUS="2",
    )
    assert output.splitlines() == [
        *("255", "early", "ValueError", "True"),
        "cannot schedule new futures after shutdown",
    ]
    assert scripts.peak() == 2


@pytest.mark.parametrize(("make", "options"), [STYLES[0], STYLES[2]])
def test_two_recipes_share_a_makes_pool(scripts, make, options):
    makefile(scripts, RANK, recipes=2)
    assert not scripts.run([versioned(make), "-j3", *options]).stderr
    assert scripts.peak() == 3


def test_a_killed_worker_loses_no_token(scripts):
    source = """
        def die():
            job(3)
            os.kill(os.getpid(), 9)
        if __name__ == "__main__":
            with jobserver.Executor() as executor:
                futures = [executor.submit(die) for _ in range(5)]
            print({type(future.exception()).__name__ for future in futures})
            sys.stdout.flush()
            os._exit(0)
        """
    makefile(scripts, source)
    done = scripts.run([versioned("make-system"), "-j3"])
    assert (done.stdout, done.stderr) == ("{'BrokenProcessPool'}\n", "")


def test_executors_and_tokens_nest_on_one_slot(scripts):
    scripts.python(
        """
        def leaf(_):
            with jobserver.token():
                job()
        def task():
            with ThreadPoolExecutor(2) as threads, jobserver.Executor(2) as inner:
                list(inner.map(leaf, range(2)))
                list(threads.map(leaf, range(2)))
        if __name__ == "__main__":
            import contextvars
            with jobserver.Executor(2) as executor, jobserver.token():
                outsider = contextvars.Context().run(executor.submit, job)
                for future in [executor.submit(task) for _ in range(2)]:
                    future.result()
                assert not outsider.done()
            outsider.result()
        """,
        JOBSERVER_CPUS="1",
    )
    assert scripts.peak() == 1


def test_tasks_that_wait_for_a_slot_can_be_cancelled(scripts):
    output = scripts.python(
        """
        import concurrent.futures, contextvars
        if __name__ == "__main__":
            executor = jobserver.Executor(2)
            with jobserver.token():
                futures = [contextvars.Context().run(executor.submit, job) for _ in range(3)]
                print(futures[0].cancel())
                concurrent.futures.wait(futures[:1])
                executor.shutdown(cancel_futures=True)
            print([future.cancelled() for future in futures])
            with jobserver.token():
                print("free")
        """,
        JOBSERVER_CPUS="1",
    )
    assert output == "True\n[True, True, True]\nfree\n"


def test_queued_tasks_finish_before_the_interpreter_exits(scripts):
    scripts.python(
        """
        if __name__ == "__main__":
            executor = jobserver.Executor()
            for _ in range(3):
                executor.submit(job)
        """,
        JOBSERVER_CPUS="1",
    )
    assert (scripts.folder / "overlap.log").read_text() == "+-+-+-"


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_workers_end_with_a_killed_parent(scripts):
    parent = scripts.start(
        scripts.write("""
        if __name__ == "__main__":
            executor = jobserver.Executor(2)
            print(executor.submit(os.getpid).result(), flush=True)
            input()
        """)
    )
    worker = int(parent.stdout.readline())
    assert not has_ended(worker)
    parent.kill()
    wait_for(lambda: has_ended(worker))
