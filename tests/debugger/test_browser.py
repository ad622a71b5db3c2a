import json
import re

import pytest
from playwright.sync_api import expect

from support.model_server import ModelServer, Reply, ToolCall
from support.server import Server

DECIDE = """
    @chidori.effect
    def refund(order: str) -> str:
        tally(order)
        return f"refunded {order}"

    @chidori.agent
    async def main():
        verdict = await chidori.prompt("Refund this order?", system="Be fair.")
        await chidori.prompt("Summarise the order.")
        if verdict == "yes":
            return await refund("A1")
        return await chidori.prompt("Write an apology.")
    """
PRICES = {"local": {"input_per_mtok": 1000, "output_per_mtok": 1000}}


@pytest.fixture
def model(project):
    with ModelServer() as model:
        project.env |= model.env() | {
            "CHIDORI_MODEL": "local-model",
            "CHIDORI_PRICING": json.dumps(PRICES),
        }
        yield model


@pytest.fixture
def declined(project, model):
    """A run that said no, and apologised."""
    project.agent(DECIDE)
    model.script("no", "One mug.", "We are sorry.")
    project.cli("run", "agent.py", "--trusted")


def rows(page):
    return page.get_by_role("option")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def fork_with_result(page, subject, text):
    rows(page).filter(has_text=subject).click()
    press(page, "What if…")
    page.get_by_label("Edited result").fill(text)
    press(page, "Run the fork")


def drop(page, name, content):
    files = page.evaluate_handle(
        "([name, content]) => { const t = new DataTransfer(); t.items.add(new File([content], name)); return t; }",
        [name, content],
    )
    page.dispatch_event("main", "drop", {"dataTransfer": files})


def test_a_checkpoint_can_be_stepped_through_and_forked_down_the_other_branch(
    project, declined, model, debug, page, tmp_path
):
    (tmp_path / "saved.json").write_text(project.cli("export", "last").stdout)
    page.goto(debug(tmp_path / "saved.json", "--agent", "agent.py", "--dir", tmp_path))
    expect(rows(page)).to_have_count(3)

    for key in ("ArrowDown", "j"):
        page.keyboard.press(key)
    expect(page.locator(".message.reply")).to_contain_text("One mug.")
    page.keyboard.press("ArrowUp")
    expect(page.locator(".message .value")).to_have_text(["Be fair.", "Refund this order?", "no"])
    expect(page.locator("mark")).to_contain_text("verdict = await chidori.prompt(")
    page.keyboard.press("e")
    page.get_by_label("Edited result").fill("yes")
    press(page, "Run the fork")

    expect(page.locator(".question")).to_contain_text("tool:refund")
    expect(rows(page).first).to_contain_text("first difference")
    expect(rows(page).locator(".origin")).to_have_text(["edited", "reused", "new"])
    expect(page.locator(".removed")).to_contain_text("Write an apology.")
    assert project.tally() == []
    assert len(model.bodies) == 3


def test_a_forks_side_effect_waits_and_can_be_given_a_result_instead(
    project, declined, debug, page
):
    page.goto(debug("last"))
    fork_with_result(page, "Refund this order?", "yes")

    press(page, "Supply a result…")
    page.get_by_label("Result", exact=True).fill("pretended")
    press(page, "Send")

    expect(page.locator(".ending")).to_have_text(["We are sorry.", "pretended"])
    assert project.tally() == []


def test_an_edited_prompt_is_asked_again_and_told_apart_from_reused_calls(
    declined, model, debug, page
):
    model.script("never")
    page.goto(debug("last") + "/1")

    press(page, "What if…")
    press(page, "Edit the prompt or model")
    page.get_by_label("Edited prompt").fill("Be strict: refund?")
    press(page, "Run the fork")

    expect(rows(page).locator(".origin")).to_have_text(["edited", "reused", "reused"])
    expect(page.locator(".message.reply .value")).to_have_text(["no", "never"])
    expect(page.locator(".headings .facts").last).to_contain_text("Reused2Paid1")
    assert model.bodies[-1]["messages"][-1]["content"] == "Be strict: refund?"


def test_an_edit_that_is_not_json_is_explained_and_can_be_corrected(declined, debug, page):
    page.goto(debug("last") + "/3")
    press(page, "What if…")
    page.get_by_label("Read as JSON").check()

    press(page, "Run the fork")
    expect(page.get_by_role("alert")).to_contain_text("The edited result is not valid JSON")
    page.get_by_label("Edited result").fill('"Pardon."')
    press(page, "Run the fork")

    expect(page.locator(".ending").last).to_have_text("Pardon.")


def test_an_approval_and_a_question_are_answered_from_the_inbox(project, debug, page):
    project.agent("""
        @chidori.effect
        def pay(cents: int) -> int:
            tally(cents)
            return cents

        @chidori.agent
        async def main():
            return [await pay(2**70), await chidori.input("Any note?")]
        """)
    with Server(project, "agent.py", env={"CHIDORI_POLICY_PROFILE": "supervised"}) as server:
        server.create()
    page.goto(debug())

    expect(page.locator(".question")).to_contain_text(str(2**70))
    assert project.tally() == []
    press(page, "Allow")
    page.get_by_label("Answer").fill("thanks")
    page.keyboard.press("Enter")

    expect(rows(page)).to_contain_text("completed")
    expect(page.locator(".inbox")).to_contain_text("Nothing waits for you")
    rows(page).click()
    expect(page.locator(".inspector")).to_contain_text("thanks")
    assert project.tally() == [str(2**70)]


def test_a_call_can_be_refused_with_a_reason_or_allowed_with_other_arguments(project, debug, page):
    project.agent("""
        @chidori.effect
        def pay(cents: int) -> None:
            tally(cents)

        @chidori.agent
        async def main():
            try:
                await pay(900)
            except chidori.PolicyDenied as denial:
                await pay(500)
                return str(denial)
        """)
    with Server(project, "agent.py", env={"CHIDORI_POLICY_PROFILE": "supervised"}) as server:
        server.create()
    page.goto(debug("last"))

    press(page, "Refuse…")
    page.get_by_label("Reason").fill("too much")
    press(page, "Refuse")
    press(page, "Edit arguments…")
    page.get_by_label("Arguments").fill('{"cents": 100}')
    press(page, "Send")

    expect(page.locator("section", has_text="Output")).to_contain_text("too much")
    assert project.tally() == ["100"]


def test_a_live_run_in_another_process_streams_in(project, debug, page):
    project.agent("""
        import os, time

        @chidori.effect
        def hold(until: str) -> None:
            while not os.path.exists(until):
                time.sleep(0.01)

        @chidori.agent
        async def main():
            await hold("first")
            await hold("second")
            return "all done"
        """)
    page.goto(debug())
    expect(page.get_by_text("No runs yet")).to_be_visible()

    with project.spawn("run", "agent.py", "--trusted") as running:
        try:
            rows(page).click()
            expect(rows(page)).to_have_text([re.compile("first.*running")])
            project.write("first", "")
            expect(rows(page)).to_have_text([re.compile("first"), re.compile("second.*running")])
        finally:
            project.write("first", "")
            project.write("second", "")
            running.communicate()

    expect(page.locator(".title .badge")).to_have_text("completed")
    expect(page.locator(".inspector")).to_contain_text("all done")


def test_hostile_html_is_shown_as_text_everywhere(project, model, debug, page):
    hostile = "<img src=x onerror=window.hacked=1><script>window.hacked=1</script>"
    project.agent("""
        @chidori.tool
        async def echo(text: str) -> dict:
            return {text: text}

        @chidori.agent
        async def main(text: str):
            await chidori.input(await chidori.prompt(text, system=text, tools=[echo]), choices=[text], details=text)
        """)
    model.script(Reply(calls=[ToolCall("echo", {"text": hostile})]), hostile)
    with Server(project, "agent.py") as server:
        server.create(input={"text": hostile})

    def expect_only_text(selector):
        expect(page.locator(selector).first).to_contain_text(hostile)
        assert page.locator("main img, main script").count() == 0

    page.goto(debug())
    expect_only_text(".question")
    rows(page).click()
    expect_only_text(".call .subject")
    for index in range(rows(page).count()):
        rows(page).nth(index).click()
        expect(page.locator(".inspector h2")).to_have_text(f"Call {index + 1}")
        expect_only_text(".inspector")
    checkpoint = {"agent": hostile, "input": hostile, "call_log": []}
    drop(page, "x.json", json.dumps(checkpoint | {"agent": {"hidden": hostile}}))
    expect_only_text("[role=alert]")
    drop(page, "x.json", json.dumps(checkpoint))
    expect(page.get_by_text("This run has made no calls")).to_be_visible()
    expect_only_text(".inspector")
    expect(page.locator("h1")).to_be_visible()
    expect_only_text("h1")
    assert page.evaluate("() => window.hacked") is None


def test_a_dropped_file_opens_or_says_why_it_cannot(project, declined, debug, page):
    page.goto(debug())
    expect(rows(page)).to_have_count(1)

    drop(page, "notes.json", "{}")
    expect(page.get_by_role("alert")).to_contain_text("notes.json lacks an `input`")
    drop(page, "saved.json", project.cli("export", "last").stdout)

    rows(page).filter(has_text="Write an apology.").click()
    press(page, "What if…")
    expect(page.locator(".inspector")).to_contain_text("Start the debugger with --agent FILE")


def test_a_servers_sessions_are_forked_and_answered_and_its_key_stays_out_of_the_browser(
    project, model, debug, page, tmp_path
):
    project.agent(DECIDE)
    model.script("no", "One mug.", "We are sorry.")
    key = "a-key-for-the-server"
    env, headers = {"CHIDORI_API_KEY": key}, {"Authorization": f"Bearer {key}"}
    with Server(project, "agent.py", "--trusted", env=env, headers=headers) as server:
        server.create()
        assert "Set CHIDORI_API_KEY" in project.cli("debug", server.url, code=1).stderr
        requests = []
        page.on("request", requests.append)
        page.goto(debug(server.url, "--dir", tmp_path, env=env))

        rows(page).click()
        fork_with_result(page, "Refund this order?", "yes")
        press(page, "Run it for real")

        expect(page.locator(".ending").last).to_have_text("refunded A1")
        expect(rows(page).locator(".origin")).to_have_text(["edited", "reused", "new"])
    assert project.tally() == ["A1"]
    assert not any(key in f"{each.url} {each.headers}" for each in requests)
    assert not (tmp_path / ".chidori/runs").exists()
    expect(page.locator("#notice")).to_contain_text("No Chidori server answered")


def test_the_timeline_shows_nesting_concurrency_waits_and_denials(project, debug, page):
    project.agent(
        """
        import time

        @chidori.effect
        def work(name: str) -> None:
            time.sleep(0.3)

        @chidori.agent
        async def main():
            await asyncio.gather(work("left"), work("right"))
        """,
        "child.py",
    )
    project.agent("""
        @chidori.effect
        def wipe() -> None: ...

        @chidori.agent
        async def main():
            await chidori.call_agent("child.py")
            await chidori.signal("go", timeout=0.1)
            try:
                await wipe()
            except chidori.PolicyDenied:
                pass
        """)
    rule = {"target": "tool:wipe", "decision": "never_allow", "reason": "too risky"}
    policy = json.dumps({"rules": [rule], "default": "always_allow"})
    project.cli("run", "agent.py", env={"CHIDORI_POLICY": policy})
    project.write("child.py", "# Edited since.")
    page.goto(debug("last"))

    nested = rows(page).filter(has=page.locator(".indent"))
    expect(nested).to_have_text([re.compile("left"), re.compile("right")])
    left, right = (bar.bounding_box() for bar in nested.locator(".work").all())
    assert right["x"] < left["x"] + left["width"]
    expect(rows(page).filter(has_text="signal").locator(".wait")).to_have_count(1)
    nested.first.click()
    expect(page.locator(".source")).to_contain_text('work("left")')
    page.keyboard.press("n")
    expect(page.locator(".inspector .problem")).to_contain_text("too risky")


def test_a_run_of_ten_thousand_calls_draws_only_the_rows_in_view(project, debug, page):
    project.agent("""
        @chidori.agent
        async def main():
            for n in range(10_000):
                await chidori.log(f"row {n}")
        """)
    project.cli("run", "agent.py")
    page.goto(debug("last"))
    expect(rows(page).first).to_contain_text("row 0")

    page.keyboard.press("End")

    expect(page.get_by_role("option", selected=True)).to_contain_text("row 9999")
    assert rows(page).count() < 100
    page.reload()
    expect(page.get_by_role("option", selected=True)).to_be_in_viewport()
    page.get_by_label("Filter calls").fill("row 5000")
    expect(rows(page)).to_have_count(1)


def test_runs_can_be_searched_and_their_costs_agree_with_stats(project, declined, debug, page):
    project.agent("@chidori.agent\nasync def main():\n    raise ValueError('no luck')\n", "bad.py")
    project.cli("run", "bad.py", code=1)
    cost = project.json("stats", "--json")["cost_usd"]
    page.goto(debug())
    expect(rows(page)).to_have_count(2)

    page.get_by_label("Search runs").fill("LUCK failed")
    expect(rows(page)).to_have_text([re.compile("bad.py")])
    page.get_by_role("link", name="Costs").click()

    assert cost > 0
    for title, name in (("By model", "local-model"), ("By agent", "agent.py")):
        line = page.get_by_role("region", name=title).get_by_role("listitem")
        expect(line).to_contain_text(f"{name}3 prompts${cost:.4f}")
    press(page, "By call site")
    expect(page.locator(".stacks a").first.locator("i")).to_have_count(3)


def test_a_link_without_the_token_or_to_a_missing_run_says_what_to_do(debug, page):
    link = debug()

    page.goto(link.partition("?")[0])
    expect(page.locator("main")).to_contain_text("Open the link that `chidori debug` printed")
    page.goto(f"{link}/gone")

    expect(page.locator("main")).to_contain_text("There is no run 'gone'")
    assert "token" not in page.url
