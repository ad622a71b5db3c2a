"""DBOS on PostgreSQL. Usage: URL SCHEMA STEPS RUNS AT_ONCE. Prints runs a second.

Plain functions on threads are its quicker form. It has a connection for each thread, and does not
ping one before each use as it would by default.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS
from measuring import step_result

work = DBOS.step(name="work")(step_result)


@DBOS.workflow()
def flow(n):
    for i in range(n):
        work(i)
    return n


def main(url, schema, steps, runs, at_once):
    DBOS(
        config={
            "name": "bench",
            "system_database_url": url,
            "dbos_system_schema": schema,
            "sys_db_pool_size": at_once + 4,
            "db_engine_kwargs": {"pool_pre_ping": False},
            "log_level": "ERROR",
            "enable_otlp": False,
            "application_version": "1",
        }
    )
    DBOS.launch()
    with ThreadPoolExecutor(at_once) as threads:
        list(threads.map(flow, [3] * 10 * at_once))
        began = time.perf_counter()
        assert list(threads.map(flow, [steps] * runs)) == [steps] * runs
        print(runs / (time.perf_counter() - began), flush=True)
    DBOS.destroy()


main(*sys.argv[1:3], *map(int, sys.argv[3:]))
