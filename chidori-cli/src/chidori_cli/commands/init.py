"""`chidori init`."""

import importlib.resources
import shlex
import sys
from pathlib import Path

import click

import chidori
from chidori_cli.hookspecs import load_hooks
from chidori_cli.terminal.text import say

TEMPLATES = {
    "chat": ("A conversational agent", "chat"),
    "docs": ("Answers questions from documents, starting with Chidori's manual", "chat"),
    "worker": ("Works on a task by itself, with tools", "run"),
}
_IGNORED = b".chidori/\n.env\n__pycache__/\nnode_modules/\n"
_SPELLINGS = {"py": "python", "typescript": "ts"}
_LANGUAGE_PLUGINS = {"ts": "chidori-typescript"}


@click.command()
@click.argument("dir", type=click.Path(file_okay=False, path_type=Path), default=".")
@click.option("-t", "--template", type=click.Choice(list(TEMPLATES), case_sensitive=False))
@click.option("--lang", default="python", help="python, ts, or a language that a plugin adds.")
def init(dir: Path, template: str | None, lang: str) -> None:
    """Start a project from a template. Nothing is written if any of its files exists."""
    template = template or _choose()
    folder = importlib.resources.files("chidori_cli") / "templates" / template
    if (language := _SPELLINGS.get(lang.lower(), lang.lower())) == "python":
        files = {"agent.py": (folder / "agent.py").read_bytes()}
    else:
        files = _from_plugin(language, template)
    agent = next(iter(files))
    files["README.md"] = (folder / "README.md").read_bytes().replace(b"agent.py", agent.encode())
    files[".gitignore"] = _IGNORED
    if template == "docs":
        pages = importlib.resources.files("chidori_manual").iterdir()
        files |= {
            f"docs/{page.name}": page.read_bytes() for page in pages if page.name.endswith(".md")
        }
    if existing := [name for name in files if (dir / name).exists() or (dir / name).is_symlink()]:
        raise chidori.Conflict(
            f"{dir / existing[0]} exists. Choose another folder: chidori init DIR"
        )
    try:
        for parent in {(dir / name).parent for name in files}:
            parent.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (dir / name).write_bytes(content)
    except OSError as error:
        raise chidori.StoreError(f"Cannot write {error.filename}: {error.strerror}.") from None
    enter = "" if dir == Path() else f"cd {shlex.quote(str(dir))} && "
    say(f"Created {dir / agent}. Next:\n  {enter}chidori {TEMPLATES[template][1]} {agent}")


def _from_plugin(language: str, template: str) -> dict[str, bytes]:
    if files := load_hooks().chidori_template(language=language, template=template):
        return dict(files)
    if plugin := _LANGUAGE_PLUGINS.get(language):
        raise chidori.ConfigError(f"--lang {language} needs a plugin. Install {plugin}.")
    raise click.UsageError(
        f"No installed plugin has templates in {language!r}. Use --lang python or --lang ts."
    )


def _choose() -> str:
    numbered = {str(number): name for number, name in enumerate(TEMPLATES, 1)}
    for number, name in numbered.items():
        say(f"  {number}  {name:<8}{TEMPLATES[name][0]}")
    while True:
        print("Template [1]: ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            raise click.UsageError(f"Choose a template with --template {'|'.join(TEMPLATES)}.")
        word = line.strip().lower() or "1"
        if (choice := numbered.get(word, word)) in TEMPLATES:
            return choice
