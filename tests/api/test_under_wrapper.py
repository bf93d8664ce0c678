"""The API under the real wrapper."""

import sys

import pytest

from tests.api.test_executor import RANK
from tests.api.test_tokens import TASKS, THREADS
from tests.toolchain import need

RANKS = """
    ranks = [subprocess.Popen([sys.executable, "rank.py"]) for _ in range(3)]
    sys.exit(any([rank.wait() for rank in ranks]))
    """


def wrapped(scripts, source, *options):
    wrapper = [sys.executable, "-m", "jobserver", "-q", *options, "--"]
    done = scripts.run([*wrapper, *scripts.write(source)])
    assert not done.stderr
    return done.stdout


@pytest.mark.parametrize("rank", [RANK, THREADS, TASKS], ids=["executor", "threads", "asyncio"])
def test_three_ranks_run_three_tasks_in_all(scripts, rank):
    scripts.write(rank, "rank.py")
    wrapped(scripts, RANKS, "--cpus", "3")
    assert scripts.peak() == 3


def test_the_limits_are_the_wrappers(scripts):
    source = "print(jobserver.cpu_count(), jobserver.available_memory() >> 20)"
    assert wrapped(scripts, source, "--cpus", "5", "--memory", "300M") == "5 300\n"


def test_tokens_and_compilers_nest_in_a_task_on_one_cpu(scripts):
    (scripts.folder / "a.c").write_text("int a;\n")
    source = f"""
        def leaf(number):
            with jobserver.token(), jobserver.token():
                subprocess.run([{need("gcc")!r}, "-c", "a.c", "-o", f"{{number}}.o"], check=True)
                job()
        def task(first):
            with ThreadPoolExecutor(2) as threads:
                list(threads.map(leaf, [first, first + 1]))
        if __name__ == "__main__":
            with jobserver.token(), jobserver.Executor(2) as executor:
                list(executor.map(task, [0, 2]))
        """
    wrapped(scripts, source, "--cpus", "1")
    assert scripts.peak() == 1
    assert len(list(scripts.folder.glob("*.o"))) == 4


def test_reservations_that_do_not_fit_together_take_turns(scripts):
    source = """
        def work(_):
            with jobserver.token(memory="400M"):
                job(2)
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, range(6)))
        """
    wrapped(scripts, source, "--cpus", "4", "--memory", "1100M")
    assert scripts.peak() == 2


def test_a_killed_holders_slot_returns_though_its_forked_child_lives(scripts):
    source = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # For a fork beside our thread.
        reader, writer = os.pipe()
        if os.fork() == 0:
            with jobserver.token():
                if os.fork() == 0:
                    os.close(writer)
                    os.read(reader, 1)
                    os._exit(0)
                os.kill(os.getpid(), 9)
        os.wait()
        with jobserver.token():
            print("free")
        """
    assert wrapped(scripts, source, "--cpus", "1") == "free\n"


def test_a_daemon_that_waits_when_the_wrapper_ends_goes_on_alone(scripts):
    source = """
        if os.fork():
            wait_for(lambda: os.path.exists("waiting"))
            sys.exit()
        os.setsid()
        def second():
            with jobserver.token():
                print("alone")
        thread = threading.Thread(target=second)
        with jobserver.token():
            thread.start()
            wait_for(lambda: threading.active_count() == 3)
            open("waiting", "w").close()
            wait_for(lambda: not os.path.exists(os.environ["JOBSERVER_SOCKET"]))
        thread.join()
        """
    assert wrapped(scripts, source, "--cpus", "1") == "alone\n"


def test_a_task_runs_a_ninja_with_several_jobs_on_one_cpu(scripts):
    edges = "".join(f"build {name}: touch\n" for name in "abc")
    (scripts.folder / "build.ninja").write_text(f"rule touch\n  command = touch $out\n{edges}")
    source = f"""
        with jobserver.token():
            subprocess.run([{need("ninja")!r}], check=True)
        """
    wrapped(scripts, source, "--cpus", "1")
    assert all((scripts.folder / name).exists() for name in "abc")
