"""`try_call` and `retry` leave an agent as Python's `try` would."""

import random

import pytest

STAR = "agent.star"

FAILURES = {"fail": "fail('no')", "builtin": "read_file('absent')", "evaluator": "{}['no']"}


async def output_of(project, text, input=None):
    project.write(STAR, text)
    return await project.output(input, STAR)


@pytest.mark.parametrize("failure", FAILURES.values(), ids=FAILURES)
async def test_what_helpers_did_before_an_error_stays_and_nothing_else_is_done(project, failure):
    output = await output_of(
        project,
        f"""
        def ask(models):
            return models.pop(0) == "up" or {failure}

        def descend(seen, depth):
            seen.append(descend(seen, depth - 1) if depth else {failure})

        def agent():
            models, seen, keys = ["down", "up"], [], []
            def go():
                return ask(models)
            def rank(n):
                keys.append(n)
                return n or {failure}
            errors = [
                try_call(lambda: descend(seen, 3))["error"],
                try_call(lambda: sorted([2, 0, 1], key = rank))["error"],
                try_call(lambda: parallel([lambda: rank(0), keys.clear]))["error"],
            ]
            return [retry(go, initial_delay_ms = 1), seen, keys, len({{e: 1 for e in errors if e}})]
        """,
    )

    assert output == [True, [], [2, 0, 0], 1]


@pytest.mark.parametrize(("failure", "after"), [("fail('no')", 0), ("read_file('no')", 100000)])
async def test_catching_an_error_of_a_builtin_repeats_no_work(project, failure, after):
    # The limit counts the steps since the last call, which would include a second evaluation's.
    project.env["CHIDORI_STARLARK_MAX_STEPS"] = "150000"

    output = await output_of(
        project,
        f"""
        def work(steps):
            for _ in range(steps):
                pass

        def agent():
            work(100000)
            error = try_call(lambda: {failure}["body"])["error"]
            work({after})
            return error != None
        """,
    )

    assert output is True


async def test_a_file_that_catches_keeps_its_literals_scopes_and_messages(project):
    output = await output_of(
        project,
        r'''
        DOUBLE = {n: lambda x, n = n: x * n for n in (1, 2)}[2] or None
        def agent():
            """Not \N{a name}."""
            x, alias = "é", []
            same = alias
            same += [f"{x}!", r"\d", """a
          b""", [x for x in (1, 2)], x, DOUBLE(4), min(3, -4, key = abs), "abc"[::-1]]
            return [alias, try_call(lambda: fail("a", [1]))["error"], try_call(lambda y: y)["error"]]
        ''',
    )

    assert output == [
        ["é!", "\\d", "a\n  b", [1, 2], "é", 8, 3, "cba"],
        "fail: a [1]",
        "Missing parameter `y` for call to `agent.star.lambda`",
    ]


async def test_an_error_is_caught_in_the_middle_of_a_map_and_after_a_long_sum(project):
    output = await output_of(
        project,
        f"""
        def agent():
            error = try_call(lambda: map(log, ["one", agent]))["error"]
            return [{" + ".join(["1"] * 500)}, filter(None, [1, None]), "Use JSON data" in error]
        """,
    )

    assert output == [500, [1], True]


class Program:
    """Random functions in what Starlark and Python share. They change a list, and often fail."""

    def __init__(self, seed, size):
        self.random = random.Random(seed)
        self.text = ""
        for self.defined in range(size):
            body = [line for _ in range(3) for line in self.statement(2)]
            lines = ["d = {0: 0}", *body, "return x + d[0]"]
            self.text += f"def f{self.defined}(s, x):\n" + "".join(f"    {x}\n" for x in lines)
        self.text += (
            "def note(s, x):\n    s.append(x)\n    return x % 7\n"
            "def caught(r): return r['value'] if r['error'] == None else -1\n"
            "def outcome(f):\n    s = []\n    return [caught(try_call(lambda: f(s, 1))), s[:]]\n"
            f"def agent(): return [outcome(f) for f in [{', '.join(f'f{n}' for n in range(size))}]]"
        )

    def fill(self, form, depth):
        first, *parts = form.split("@")
        return first + "".join(f"({self.expression(depth - 1)}){part}" for part in parts)

    def expression(self, depth):
        if depth <= 0:
            return self.random.choice(["x", "len(s)", "note(s, x)", "note(s, 2)", "0", "1"])
        forms = [
            *("@ + @", "@ and @", "@ or @", "@ if @ else @", "-@", "note(s, x = @)"),
            *("note(s, *[@])", "len({@: @})", "len(s[@:@])", "(lambda x, y = @: @ + y)(@)"),
            *("[@ for x in (@, 1) if @ or x][-1]", "len({@: @ for x in (0, @) for y in (x, @)})"),
            *("max([@, 1], key = lambda x: @)", "sorted([2, @], key = lambda x: @)[0]"),
            *("len(list(map(lambda x: @, [@, 1])))", "parallel([lambda: @, lambda: @])[1]"),
            *["caught(try_call(lambda: @))"] * 3,
            *("@ or fail('no')", "6 // @", "@ or prompt()"),
            *([f"f{self.random.randrange(min(self.defined, 6))}(s, @)"] if self.defined else []),
        ]
        return self.fill(self.random.choice(forms), depth)

    def statement(self, depth):
        forms = ["x = @", "s.append(@)", "d[@ * 0] += @", "s += [@]", "x, d[x * @] = @, @"]
        if depth and self.random.random() < 0.3:
            head = self.random.choice(["if @:", "for x in [@, 2]:"])
            leave = ["if @: break"] if head.startswith("for") else ["if @: return @"]
            inner = [*self.statement(depth - 1), self.fill(leave[0], 1)]
            return [self.fill(head, 2), *(f"    {line}" for line in inner)]
        return [self.fill(self.random.choice(forms), 3)]


def try_call(function):
    try:
        return {"value": function(), "error": None}
    except (LookupError, ZeroDivisionError) as error:
        return {"value": None, "error": repr(error)}


def fail(*values):
    raise LookupError(*values)


@pytest.mark.parametrize("seed", range(5))
async def test_random_programs_end_as_they_do_in_python(project, seed):
    text = Program(seed, 40).text
    python = {"try_call": try_call, "fail": fail, "prompt": fail}
    python["parallel"] = lambda functions: [function() for function in functions]
    exec(text, python)

    assert await output_of(project, text) == python["agent"]()
