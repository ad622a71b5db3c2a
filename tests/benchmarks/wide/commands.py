"""Each command, as a whole process: on a run of 100 calls, in a store of 100 runs."""

import contextlib
import re
import signal
import subprocess

from table import Cases

CASES = Cases()


def measure(bench, table):
    table.measure(CASES, bench)


def uncovered(bench):
    listing = bench.cli("--help").stdout.split("Commands:\n")[1]
    offered = re.findall(r"^  (\S+)", listing, re.MULTILINE)
    covered = {case.name.split()[1] for case in CASES}
    return [f"chidori {name}" for name in offered if name not in covered]


@contextlib.contextmanager
def running_until(bench, words, *args):
    """Start a command that does not end by itself, and give the first line with *words*."""
    with bench.spawn(*args, stderr=subprocess.STDOUT) as process:
        try:
            yield next(line for line in process.stdout if words in line)
        finally:
            process.send_signal(signal.SIGINT)


def _plain(line, *, on=None, growth=10):
    """ID in *line* is the long completed run, or a new one that has come to the wait *on*."""

    @CASES.add(f"chidori {line}", growth=growth)
    def run(bench, timed):
        run_id = bench.long_run(on) if on else bench.completed
        known = {"ID": run_id, "DIR": bench.dir.parent / bench.fresh_name(), "SEQ": bench.calls - 1}
        with timed():
            bench.cli(*(known.get(word, word) for word in line.split()))


_plain("--help", growth=1)
_plain("plugins", growth=1)
_plain("init DIR -t docs", growth=1)
_plain("run short.py", growth=1)
_plain("check long.py", growth=1)
_plain("runs", growth=1)
_plain("stats")
_plain("check short.py --runs")
_plain("replay long.py ID")
_plain("verify long.py ID")
_plain("export ID")
_plain("export ID --fixture DIR")
_plain("trace ID")
_plain("trace ID --json")
_plain("diff ID ID")
_plain("fork ID SEQ --result edited")
_plain("resume long.py ID", on="signal")
_plain("answer ID yes", on="input")
_plain("signal ID go", on="signal")
_plain("cancel ID", on="signal")
_plain("holdings ID", on="compensate")
_plain("rollback ID", on="compensate")
_plain("branches ID", on="branch")


@CASES.add("chidori trace last")
def _trace_last(bench, timed):
    with timed():
        bench.cli("trace", "last")


@CASES.add("chidori run long.py")
def _run(bench, timed):
    with timed():
        bench.cli("run", "long.py", "-i", f"calls={bench.calls}")


@CASES.add("chidori chat")
def _chat(bench, timed):
    with timed():
        bench.cli("chat", input="Tell me more.\n" * (bench.calls // 5))


@CASES.add("chidori dev long.py")
def _dev(bench, timed):
    with contextlib.ExitStack() as stack, timed():
        args = "dev", "long.py", "-i", f"calls={bench.calls}"
        stack.enter_context(running_until(bench, "Watching for changes", *args))


@CASES.add("chidori upgrade short.py")
def _upgrade(bench, timed):
    with (bench.dir / "short.py").open("a") as file:
        print("# Edited.", file=file)
    with timed():
        bench.cli("upgrade", "short.py")


@CASES.add("chidori prune --keep N")
def _prune(bench, timed):
    ended = len(bench.cli("prune", "--keep", 0, "--dry-run").stdout.split())
    bench.start_all("short.py", [{}] * 20 * bench.size)
    bench.completed = bench.long_run("end")
    with timed():
        bench.cli("prune", "--keep", ended)


@CASES.add("chidori migrate STORE DIR")
def _migrate(bench, timed):
    (target := bench.dir.parent / bench.fresh_name()).mkdir()
    with timed():
        bench.cli("migrate", bench.env.get("CHIDORI_RUN_STORE") or ".", target)


@CASES.add("chidori serve")
def _serve(bench, timed):
    with contextlib.ExitStack() as stack, timed():
        stack.enter_context(running_until(bench, "Listening on", "serve", "long.py", "-p", 0))


@CASES.add("chidori debug", growth=1)
def _debug(bench, timed):
    with contextlib.ExitStack() as stack, timed():
        stack.enter_context(running_until(bench, "token=", "debug", "--no-open"))
