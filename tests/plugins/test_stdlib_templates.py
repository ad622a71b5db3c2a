"""Templates are sandboxed, confined and bounded."""

import json
import sys

import pytest

AGENT = """
from chidori import template

async def attempt(source):
    try:
        return await template(source, {"items": [1, 2]}, name="<Ada>")
    except chidori.ChidoriError as error:
        return f"{type(error).__name__}: {error}"

@chidori.agent
async def main(sources: list):
    return [await attempt(source) for source in sources]
"""


async def render(project, *sources, **options):
    project.agent(AGENT)
    return await project.output({"sources": list(sources)}, **options)


async def test_blocks_leave_no_whitespace_and_an_undefined_can_be_tested(project):
    assert await render(
        project,
        "  {% for n in items %}\n{{ n }} {{ name }}\n  {% endfor %}\n",
        "{% if nobody or nobody == 1 or nobody is defined %}yes{% else %}no{% endif %}",
        "{{ nobody | default('none') }}",
        "{{ name }}.j2",
        policy="untrusted",
    ) == ["1 <Ada>\n2 <Ada>\n", "no", "none", "<Ada>.j2"]


async def test_a_key_that_is_named_like_a_method_is_still_the_key(project):
    order = "{% set order = {'items': [{'values': 3}], 'id': 7} %}"
    *texts, missing = await render(
        project,
        order + "{% for each in order.items %}{{ loop.index }}:{{ each.values }}{% endfor %}",
        order + "{% for key, _ in order.items() %}{{ key.upper() }} {% endfor %}",
        order + "{{ order.items[0].get('values', order.items) }} {{ order.keys is defined }}",
        order + "{{ order.keys }}",
    )

    assert texts == ["1:3", "ITEMS ID ", "3 False"]
    assert "line 1: 'dict object' has no attribute 'keys'" in missing


async def test_an_error_names_the_template_and_the_line(project):
    project.write("p/main.j2", "{% include 'part.j2' %}")
    project.write("p/part.j2", "one\n{{ nobody }}")
    project.write("p/broken.j2", "one\ntwo\n{% if %}")

    part, broken, missing, listed = await render(
        project, "p/main.j2", "p/broken.j2", "p/no.j2", "{{ [nobody] }}"
    )

    assert part.startswith("UsageError: Template p/part.j2, line 2: 'nobody' is undefined")
    assert broken.startswith("UsageError: Template p/broken.j2, line 3: Expected an expression")
    assert "there is no file 'p/no.j2'" in missing
    assert "<inline>, line 1: 'nobody' is undefined" in listed


async def test_a_file_from_windows_renders_with_its_includes_and_they_are_recorded(project):
    project.write("p/part.j2", "{{ name }}")
    (project.dir / "p/main.jinja").write_bytes(
        b"\xef\xbb\xbf{% if name %}\r\nHi\r\n{% include 'part.j2' %}{% endif %}\r\n"
    )

    assert await render(project, "p/main.jinja", policy="untrusted") == ["Hi\n<Ada>"]
    entries = map(json.loads, project.journal().read_text().splitlines())
    assert [e["files"] for e in entries if e["e"] == "result"] == [["p/main.jinja", "p/part.j2"]]


async def test_an_open_engine_sees_an_edit_to_an_imported_file(project):
    project.agent(AGENT)
    project.write("main.j2", "{% import 'words.j2' as words %}{{ words.greeting }}")
    async with project.open() as engine:
        for word in ("hello", "howdy"):
            project.write("words.j2", f"{{% set greeting = '{word}' %}}")
            run = await engine.start("agent.py", {"sources": ["main.j2"]})
            assert await run.result() == [word]


async def test_a_template_reaches_neither_python_nor_files_outside(project, tmp_path):
    (outside := tmp_path / "outside.j2").write_text("private")
    project.write(".env", "private")
    (project.dir / "link.j2").symlink_to(outside)
    names = ["../outside.j2", str(outside), "link.j2", ".env"]

    dunder, mutation, *files = await render(
        project,
        "{{ name.__class__ }}",
        "{{ items.append(3) }}",
        *names[:3],
        *(f"{{% include '{name}' %}}" for name in names),
    )

    assert "unsafe" in dunder
    assert "unsafe" in mutation
    assert [error for error in files if "is refused" not in error] == []
    assert "<inline>, line 1" in files[-1]


async def test_a_rule_against_reading_a_file_also_stops_its_rendering_and_inclusion(project):
    project.write("hr.j2", "private")
    rule = {"target": "workspace:read", "match_args": {"path": "hr"}, "decision": "never_allow"}
    project.env["CHIDORI_POLICY"] = json.dumps({"rules": [rule]})

    errors = await render(project, "hr.j2", "{% include 'hr.j2' %}")

    assert [error.partition(":")[0] for error in errors] == ["PolicyDenied"] * 2


async def test_a_template_that_would_never_end_is_stopped_and_the_next_one_renders(project):
    project.env["CHIDORI_TEMPLATE_TIMEOUT_MS"] = "300"

    power, after = await render(project, "{{ 9 ** (9 ** 9) }}", "fine")

    assert "was stopped after 0.3 s" in power
    assert after == "fine"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory limit")
async def test_output_memory_and_recursion_are_bounded(project):
    project.write("loop.j2", "{% include 'loop.j2' %}")

    output, memory, recursion = await render(
        project,
        "{% for n in range(9999) %}{{ name * 9999 }}{% endfor %}",
        "{{ name | center(10 ** 9) }}",
        "loop.j2",
    )

    assert "output is over 16,000,000 characters" in output
    assert "needs over 512 MB" in memory
    assert "loop.j2, line 1: RecursionError" in recursion


async def test_a_method_or_a_function_is_never_printed_in_place_of_data(project):
    *errors, tested, called = await render(
        project,
        "{{ name.title }}",
        "{{ 'n: ' ~ items.count }}",
        "{{ [name] | map(attribute='title') | join }}",
        "{{ range }}",
        "{% macro sign() %}Ada{% endmacro %}{{ sign }}",
        "{% if name.title %}yes{% else %}no{% endif %}",
        "{{ name.lower() }} {% for n in items %}{{ loop.cycle('a', 'b') }}{% endfor %}",
    )

    assert [e for e in errors if not e.startswith("UsageError: Template <inline>, line 1")] == []
    assert "only the method title()" in errors[0]
    assert (tested, called) == ("no", "<ada> ab")


async def test_a_filtered_list_can_be_printed_tested_and_used_twice(project):
    *texts, mapped, selected = await render(
        project,
        "{{ items | reverse }} {{ name | reverse }} {{ items | map('string') }}",
        "{% if items | select('>', 5) %}some{% else %}none{% endif %}",
        "{% set odd = items | select('odd') %}{{ odd | join }} {{ odd | join }} {{ odd | length }}",
        "{{ nobody | map('upper') | join }}",
        "{{ nobody | selectattr('paid') | list }}",
    )

    assert texts == ["[2, 1] >adA< ['1', '2']", "none", "1 1 1"]
    assert "'nobody' is undefined" in mapped
    assert "'nobody' is undefined" in selected


async def test_tojson_keeps_order_letters_dates_and_the_text_beside_it(project):
    project.agent("""
        import datetime
        @chidori.agent
        async def main():
            order = {"to": "Zoë <", "on": datetime.date(2020, 1, 2)}
            return await chidori.template("{{ '<order>' + order | tojson }}", order=order)
    """)

    assert await project.output() == '<order>{"to": "Zoë \\u003c", "on": "2020-01-02"}'
    assert "'nobody' is undefined" in (await render(project, "{{ nobody | tojson }}"))[0]
