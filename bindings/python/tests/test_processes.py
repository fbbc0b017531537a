"""Threads, signals, forks and the interpreter's end."""

from __future__ import annotations

import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import counterfoil
import pytest
from counterfoil import Store, Transaction
from shop import PATIENCE, add, add_bolts, bolts


def run(path: Path, program: str) -> str:
    start = "import os, signal, sys, threading, time, counterfoil\nfrom shop import *\nstore = counterfoil.Store(sys.argv[1])\n"
    command = [sys.executable, "-W", "ignore", "-c", start + textwrap.dedent(program), str(path)]
    done = subprocess.run(
        command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=PATIENCE, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_threads_that_retry_get_one_answer(store: Store) -> None:
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda _: [add(store, str(key)).result for key in range(300)], range(8)))
    assert (answers, bolts(store)) == ([list(range(1, 301))] * 8, 300)


def test_python_and_replays_go_on_while_one_thread_waits_behind_another(store: Store) -> None:
    has_begun, may_end = Event(), Event()

    def slow(tx: Transaction) -> int:
        has_begun.set()
        assert may_end.wait(PATIENCE)
        return add_bolts(tx)

    add(store, "a")
    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(store.write, slow)
        has_begun.wait(PATIENCE)
        second = threads.submit(add, store, "b")
        assert (add(store, "a").replayed, bolts(store), second.done()) == (True, 1, False)
        may_end.set()
        assert (first.result(), second.result().result) == (2, 3)


def test_a_transaction_works_only_on_its_handlers_thread(store: Store) -> None:
    with ThreadPoolExecutor(1) as threads, pytest.raises(counterfoil.Invalid, match="own thread"):
        store.write(lambda tx: threads.submit(tx.put, "stock", "bolt", 9).exception())
    assert bolts(store) == 0


def test_ctrl_c_ends_a_wait_and_a_handler(path: Path) -> None:
    program = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        has_begun, may_end = threading.Event(), threading.Event()
        holder = threading.Thread(target=store.write, args=[lambda tx: (has_begun.set(), may_end.wait())])
        holder.start()
        has_begun.wait()

        def interrupt_once_it_waits(main=threading.get_ident()):
            # The main thread lets go of the GIL within `execute` only to wait.
            while sys._current_frames()[main].f_code.co_name != "execute":
                os.sched_yield()
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt_once_it_waits).start()
        for handler in (never, lambda tx: (add_bolts(tx), os.kill(os.getpid(), signal.SIGINT), threading.Event().wait())):
            try:
                store.execute("shop", "a", "add", 1, handler)
            except KeyboardInterrupt:
                print("interrupted")
            may_end.set()
        print(add(store, "a").result)
    """
    assert run(path, program) == "interrupted\ninterrupted\n1\n"


def test_the_child_of_a_fork_is_refused_and_harms_nothing(path: Path) -> None:
    program = """
        with store:
            add(store, "a")
            snapshot, relay = store.snapshot(), store.deliver(never)
            if os.fork() == 0:
                uses = [lambda: add(store, "a"), lambda: add(store, "b"), lambda: snapshot.get("stock", "bolt")]
                for use in [*uses, store.snapshot, store.generate_key, store.health, relay.stop, store.close]:
                    try:
                        use()
                    except counterfoil.Forked:
                        print("forked", end=" ")
                sys.exit(0)
            print(os.wait()[1], add(store, "b").result)
    """
    assert run(path, program) == "forked " * 8 + "0 2\n"


@pytest.mark.parametrize("seed", range(5))
def test_a_program_may_end_while_its_daemon_threads_work(path: Path, seed: int) -> None:
    program = f"""
        has_worked = threading.Event()

        def handle(tx):
            # This lets go of the GIL, which the thread may then never get back.
            time.sleep(0.001)
            return tx.emit("lane", "") and add_bolts(tx)

        def work():
            while True:
                if store.execute("shop", store.generate_key(), "add", 1, handle).result > {10 + seed}:
                    has_worked.set()

        store.deliver(lambda effect: None)
        for _ in range(4):
            threading.Thread(target=work, daemon=True).start()
        has_worked.wait()
    """
    run(path, program)
    with Store(path) as store:
        assert bolts(store) == store.snapshot().revision > 10 + seed


@pytest.mark.parametrize(
    "call",
    [
        "store.write(endless)",
        "add(store, 'a', type('L', (list,), {'__iter__': endless})())",
        "store.replace_table('stock', map(endless, 'a'))",
    ],
)
def test_a_program_may_end_while_a_daemon_threads_handler_goes_on(path: Path, call: str) -> None:
    program = f"""
        has_begun = threading.Event()

        def endless(_):
            has_begun.set()
            while True:
                time.sleep(0)

        threading.Thread(target=lambda: {call}, daemon=True).start()
        has_begun.wait()
    """
    run(path, program)
    with Store(path) as store:
        assert add(store, "a").result == 1


def test_a_transaction_works_only_in_its_handlers_greenlet(path: Path) -> None:
    program = """
        import greenlet
        other = greenlet.greenlet(lambda: store.write(lambda tx: other.parent.switch(tx)))
        for step in (lambda tx=other.switch(): add_bolts(tx), other.switch):
            try:
                step()
            except counterfoil.Invalid as error:
                print(error)
        print(add(store, "a").result)
    """
    assert run(path, program) == "invalid transaction: only its handler's own thread or greenlet may use it\n1\n"


def test_a_child_that_returns_from_a_handler_writes_nothing(path: Path) -> None:
    program = """
        def fork(tx):
            if os.fork() == 0:
                return add_bolts(tx, 100)
            os.wait()
            raise EOFError

        try:
            store.execute("shop", "a", "add", 1, fork)
        except counterfoil.Error as error:
            print("fork" in str(error), flush=True)
            os._exit(0)
        except EOFError:
            print(counterfoil.Store(sys.argv[1], read_only=True).status("shop", "a").state, add(store, "a").result)
    """
    assert run(path, program) == "True\nnot-seen 1\n"
