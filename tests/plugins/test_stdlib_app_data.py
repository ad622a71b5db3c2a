"""App data takes one bound statement at a time, and makes each write once."""

import contextlib
import json
import sqlite3

AGENT = """
from chidori import app_data

async def attempt(name, *args):
    try:
        return await getattr(app_data, name)(*args)
    except chidori.ChidoriError as error:
        return f"{type(error).__name__}: {error}"

@chidori.agent
async def main(calls: list):
    return [await attempt(*call) for call in calls]
"""
CREATE = ["write", "CREATE TABLE IF NOT EXISTS notes (id INTEGER PRIMARY KEY, text UNIQUE)"]
COUNTING = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT {} FROM c"


async def do(project, *calls, **options):
    project.agent(AGENT)
    return await project.output({"calls": list(calls)}, **options)


def stored(project, sql, file=".chidori/app_data.sqlite3"):
    with contextlib.closing(sqlite3.connect(project.dir / file)) as connection:
        return connection.execute(sql).fetchall()


async def test_values_are_bound_and_rows_come_back_by_column(project):
    text = "'); DROP TABLE notes; --"

    _, first, second, rows, numbered, each = await do(
        project,
        CREATE,
        ["write", "INSERT INTO notes (text) VALUES (?)", [text]],
        ["write", "INSERT INTO notes (text) VALUES (:t) RETURNING id", {"t": {"a": 1}}],
        ["query", "SELECT * FROM notes"],
        ["query", "SELECT $2 AS b, $1 AS a, '$1' AS quoted", ["one", "two"]],
        ["query", "SELECT value FROM json_each(?)", [[7]]],
    )

    assert first == {"rows_affected": 1, "last_row_id": 1, "rows": []}
    assert second["rows"] == [{"id": 2}]
    assert rows == [{"id": 1, "text": text}, {"id": 2, "text": '{"a": 1}'}]
    assert numbered == [{"b": "two", "a": "one", "quoted": "$1"}]
    assert each == [{"value": 7}]


async def test_tables_can_be_altered_inspected_and_searched(project):
    *_, columns, found = await do(
        project,
        CREATE,
        ["write", "ALTER TABLE notes RENAME COLUMN text TO body"],
        ["write", "CREATE VIRTUAL TABLE search USING fts5(body)"],
        ["write", "INSERT INTO search VALUES ('red fox')"],
        ["query", "PRAGMA table_info(notes)"],
        ["query", "SELECT body FROM search WHERE search MATCH 'fox'"],
    )

    assert [column["name"] for column in columns] == ["id", "body"]
    assert found == [{"body": "red fox"}]


async def test_a_statement_that_oversteps_is_refused_and_changes_nothing(project, tmp_path):
    other = tmp_path / "other.db"
    refusals = [
        ("query", "INSERT INTO notes (text) VALUES ('a') RETURNING id", "Use `write`"),
        ("query", "DROP TABLE notes", "Use `write`"),
        ("query", "PRAGMA query_only = OFF", "does not allow PRAGMA"),
        ("query", f"VACUUM INTO '{other}'", "cannot VACUUM"),
        ("query", "SELECT 1 AS a, 2 AS a", "Rename one with AS"),
        ("query", "SELECT ?", "number of bindings"),
        ("write", "INSERT INTO notes (text) VALUES ('a'); DROP TABLE notes", "one statement"),
        ("write", "INSERT OR FAIL INTO notes (text) VALUES ('a'), ('a')", "UNIQUE constraint"),
        ("write", f"ATTACH '{other}' AS other", "other database files"),
        ("write", f"VACUUM INTO '{other}'", "cannot VACUUM"),
        ("write", "PRAGMA writable_schema = ON", "does not allow PRAGMA"),
        ("write", "SELECT load_extension('none')", "native code"),
        ("write", "COMMIT", "transaction control"),
        ("write", "DELETE FROM _CHIDORI_writes", "keeps writes from repeating"),
    ]

    _, *errors = await do(project, CREATE, *([action, sql] for action, sql, _ in refusals))

    for (_, sql, expected), error in zip(refusals, errors, strict=True):
        assert expected in error, sql
    assert stored(project, "SELECT * FROM notes") == []
    assert not other.exists()


async def test_rows_size_and_time_are_bounded(project):
    project.env["CHIDORI_APP_DATA_TIMEOUT_MS"] = "300"

    rows, size, time = await do(
        project,
        ["query", COUNTING.format("n")],
        ["query", "SELECT zeroblob(100000000)"],
        ["query", COUNTING.format("count(*)")],
    )

    assert "over 10,000 rows" in rows
    assert "too big" in size
    assert "stopped after 0.3 s" in time


async def test_a_write_whose_result_a_crash_lost_is_not_made_again(project):
    output = await do(project, CREATE, ["write", "INSERT INTO notes DEFAULT VALUES RETURNING id"])
    lines = project.journal().read_bytes().splitlines(keepends=True)
    last_call = max(n for n, line in enumerate(lines) if json.loads(line)["e"] == "call")
    project.journal().write_bytes(b"".join(lines[: last_call + 1]))

    async with project.open() as engine:
        assert await (await engine.resume(project.journal().parent.name)).result() == output

    assert stored(project, "SELECT id FROM notes") == [(1,)]


def test_processes_that_write_at_once_lose_no_row(project):
    project.agent("""
        from chidori import app_data

        @chidori.agent
        async def main():
            await app_data.write("CREATE TABLE IF NOT EXISTS t (n)")
            await app_data.write("INSERT INTO t VALUES (NULL)")
            while len(await app_data.query("SELECT * FROM t")) < 2:
                await asyncio.sleep(0.01)
            for _ in range(20):
                await app_data.write("INSERT INTO t SELECT coalesce(max(n), 0) + 1 FROM t")
    """)
    project.env["CHIDORI_APP_DATA"] = str(project.dir / "data/shop.db")

    for process in [project.spawn("run", "agent.py", "--trusted") for _ in range(2)]:
        _, errors = process.communicate()
        assert process.returncode == 0, errors

    assert stored(project, "SELECT count(n), max(n) FROM t", "data/shop.db") == [(40, 40)]


async def test_queries_and_writes_are_judged_apart(project):
    project.env["CHIDORI_POLICY"] = json.dumps(
        {"rules": [{"target": "app_data:query"}], "default": "never_allow"}
    )

    denied, rows = await do(project, CREATE, ["query", "SELECT 1 AS one"])

    assert "policy: `app_data:write` denied" in denied
    assert rows == [{"one": 1}]


async def test_switched_off_it_answers_that_there_is_no_cluster(project):
    project.env["CHIDORI_APP_DATA"] = "off"

    [error] = await do(project, CREATE)

    assert "CHIDORI_APP_DATA is `off`" in error
    assert (await project.records())[0]["result"] == {"appDataError": {"kind": "no_cluster"}}


async def test_a_mistake_that_sqlite_would_take_for_every_row_is_refused(project):
    _, _, typo, by_place, by_number, by_name, unnamed, quoted, remedy = await do(
        project,
        CREATE,
        ["write", "INSERT INTO notes (text) VALUES ('a'), ('b')"],
        ["write", """DELETE FROM notes WHERE "txet" != 'a'"""],
        ["write", "DELETE FROM notes WHERE '?' != ? AND id NOT IN (?)", ["x", [1, 2]]],
        ["write", "DELETE FROM notes WHERE id not in ( $2 ) AND $1", [1, [1, 2]]],
        ["write", "DELETE FROM notes WHERE id NOT IN (:ids)", {"ids": [1, 2]}],
        ["write", "DELETE FROM notes WHERE id < :high AND id > :low", [0, 9]],
        ["query", 'SELECT max("id"), "text" AS "a""`" FROM "notes" WHERE id IN (?)', [1]],
        ["query", "SELECT id FROM notes WHERE id IN (SELECT value FROM json_each(?))", [[2]]],
    )

    assert "no such column: txet" in typo
    assert all("json_each" in error for error in (by_place, by_number, by_name))
    assert "as a dict" in unnamed
    assert (quoted, remedy) == ([{'max("id")': 1, 'a"`': "a"}], [{"id": 2}])
    assert stored(project, "SELECT text FROM notes") == [("a",), ("b",)]
