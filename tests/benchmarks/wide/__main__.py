"""Times every command, route and host function, at a usual size and at ten times that.

uv run tests/benchmarks/wide [-k TEXT] [--scale N]

It uses the store in CHIDORI_RUN_STORE, which must be empty, and leaves its runs there. It exits 1
if something is not covered, or if a time grows well past its work.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

import commands
import host_functions
import routes
from bench import Bench
from table import Table

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("-k", default="", help="Time only the rows whose name holds this.")
parser.add_argument("--scale", type=int, default=1, help="Multiplies both sizes.")
options = parser.parse_args()

table = Table(options.k)
sizes = options.scale, 10 * options.scale
with tempfile.TemporaryDirectory() as folder:
    bench = Bench(Path(folder, "project"))
    for size in sizes:
        bench.grow_to(size)
        commands.measure(bench, table)
        routes.measure(bench, table)
    uncovered = [*commands.uncovered(bench), *routes.uncovered(bench)]
    uncovered += host_functions.measure(bench, table, sizes)

steep = table.show()
for name in uncovered:
    print(f"Not covered: {name}")
sys.exit(bool(steep or uncovered))
