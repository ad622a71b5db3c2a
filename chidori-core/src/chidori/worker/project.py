"""Loads an agent's own modules from the source that the engine sent, not from the disk."""

import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import linecache
import os
import sys
from collections.abc import Sequence
from types import CodeType, FrameType, ModuleType
from typing import Any

from chidori.worker import current, import_hooks, laziness, reads

_INSTALLED = tuple({os.path.join(prefix, "") for prefix in (sys.prefix, sys.base_prefix)})
_OWN_CODE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")
_STARTING_PATH = list(sys.path)

_bytecode_path = functools.lru_cache(1024)(importlib.util.cache_from_source)


def is_chidori(filename: str) -> bool:
    return filename.startswith(_OWN_CODE)


class Project:
    """One version of an agent's source, compiled once and executed afresh for each run."""

    def __init__(self, root: str, entry: str, files: dict[str, str]) -> None:
        self.root = root
        self.files = files
        self._prefix = os.path.join(root, "")
        self._entry = entry
        stem = os.path.splitext(entry)[0]
        in_use = stem in sys.modules and stem not in importer.modules
        taken = not stem.isidentifier() or stem in sys.stdlib_module_names or in_use
        self.entry_module = "__agent__" if taken else stem
        self._code: dict[tuple[str, str], tuple[CodeType, Any]] = {}
        self._names: dict[str, str] = {}
        self.texts: dict[str, str] = {}
        """The source of each module that has been executed, by file name."""
        self.may_import_lazily = laziness.is_used_in(files.values())
        self.lazy_submodules = laziness.submodules(files.values() if self.may_import_lazily else ())
        # A virtual environment is often inside the project. A project under /usr is not in one.
        self._not_data = tuple(
            folder
            for folder in (*_INSTALLED, _OWN_CODE, self._prefix + ".chidori/")
            if not self._prefix.startswith(folder)
        )

    def import_entry(self) -> ModuleType:
        return importlib.import_module(self.entry_module)

    def execute_entry(self) -> ModuleType:
        """As `import_entry`, for a new run: there is nothing to search, and no thread to race."""
        name = self.entry_module
        if name in sys.modules:
            return self.import_entry()
        spec: Any = self._spec(name, self._entry, self.files[self._entry], importer)
        module = sys.modules[name] = ModuleType(name)
        module.__spec__, module.__loader__, module.__package__ = spec, spec.loader, ""
        vars(module).update(__file__=spec.origin, __cached__=spec.cached)
        spec._initializing = True
        try:
            importer.exec_module(module)
        except BaseException:
            sys.modules.pop(name, None)
            raise
        finally:
            spec._initializing = False
        return sys.modules[name]

    def owns(self, filename: str) -> bool:
        return filename in self._names

    def user_line(self, innermost: FrameType | None = None) -> str | None:
        """Return ``file:line`` for the innermost frame of the project's own code."""
        frame: FrameType | None = innermost or sys._getframe(1)
        while frame is not None:
            # Globals are used since reading `f_code` raises an audit event, which is slow.
            if (name := self._names.get(frame.f_globals.get("__file__", ""))) is not None:
                return f"{name}:{frame.f_lineno}"
            frame = frame.f_back
        return None

    def data_name(self, path: str) -> str | None:
        absolute = os.path.normpath(os.path.join(self.root, path)) + "/"
        if not absolute.startswith(self._prefix) or absolute.startswith(self._not_data):
            return None
        return absolute[len(self._prefix) : -1] or "."

    def find(self, module: str, folder: str, loader: Any) -> importlib.machinery.ModuleSpec | None:
        """Look for *module* in *folder*, which is relative to the project."""
        base = os.path.normpath(f"{folder}/{module.rpartition('.')[2]}")
        names = (
            [self._entry] if module == self.entry_module else [f"{base}/__init__.py", f"{base}.py"]
        )
        for name in names:
            if (text := self._text(name)) is not None:
                spec = self._spec(module, name, text, loader)
                if name.endswith("/__init__.py"):
                    spec.submodule_search_locations = [self._prefix + base]
                return spec
        if any(name.startswith(base + "/") for name in self.files) or self._is_bare(module, base):
            spec = importlib.machinery.ModuleSpec(module, loader, is_package=True)
            spec.submodule_search_locations = [self._prefix + base]
            return spec
        return None

    def _spec(
        self, module: str, name: str, text: str, loader: Any
    ) -> importlib.machinery.ModuleSpec:
        origin = self._prefix + name
        spec = importlib.machinery.ModuleSpec(
            module, loader, origin=origin, loader_state=(name, text)
        )
        spec.has_location = True
        spec.cached = _bytecode_path(origin)
        return spec

    def execute(self, module: ModuleType, name: str, text: str) -> None:
        filename = self._prefix + name
        if (name, text) not in self._code:
            code = compile(text, filename, "exec", dont_inherit=True)
            # With no modification time, linecache never swaps these lines for the disk's.
            lines = len(text), None, [f"{x}\n" for x in text.split("\n")], filename
            self._code[name, text] = code, lines
            self._names[filename] = name
        code, linecache.cache[filename] = self._code[name, text]
        self.texts[filename] = text
        exec(code, module.__dict__)

    def _text(self, name: str) -> str | None:
        if name in self.files:
            return self.files[name]
        # An import by computed name is not in the run's source, so it is recorded as a read.
        run, path = current.guarded, self._prefix + name

        def from_disk() -> str:
            return importlib.util.decode_source(reads.read_bytes(path))

        if run is None:
            return from_disk() if os.path.isfile(path) else None
        with current.outside():
            exists = run.reads.has("module", name) or os.path.isfile(path)
        return run.reads.read("module", name, from_disk) if exists else None

    def _is_bare(self, module: str, folder: str) -> bool:
        with current.outside():
            if not os.path.isdir(self._prefix + folder):
                return False
            installed = importlib.machinery.PathFinder.find_spec
            return "." in module or installed(module, _STARTING_PATH) is None


class Importer:
    """Finds modules in the active project, ahead of installed packages as a script's folder is."""

    def __init__(self) -> None:
        self.project: Project | None = None
        self.modules: dict[str, ModuleType] = {}
        """The project's modules as the active run has executed them."""

    def activate(self, project: Project | None, modules: dict[str, ModuleType]) -> None:
        if modules is self.modules:
            return
        for name in self.modules:
            sys.modules.pop(name, None)
        sys.modules.update(modules)
        if project is not None and (self.project is None or self.project.root != project.root):
            os.chdir(project.root)
        self.project, self.modules = project, modules

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        top = name.partition(".")[0]
        if self.project is None or top in sys.stdlib_module_names:
            return None
        if path is not None and top not in self.modules:
            return None
        project = self.project
        folders = map(project.data_name, _search_path() if path is None else path)
        found = (project.find(name, folder, self) for folder in folders if folder is not None)
        return next(filter(None, found), None)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert self.project is not None
        assert module.__spec__ is not None
        self.modules[module.__name__] = module
        if pending := self.project.lazy_submodules.get(module.__name__):
            vars(module)["__pending__"] = pending
            module.__class__ = laziness.Package
        if module.__spec__.loader_state is not None:
            try:
                self.project.execute(module, *module.__spec__.loader_state)
            except BaseException:
                del self.modules[module.__name__]
                raise


def _search_path() -> list[str]:
    """Return the agent's folder, amid those that the agent has added to `sys.path`."""
    folders = ["." if entry in _STARTING_PATH else entry for entry in sys.path]
    return [folder for folder in dict.fromkeys([*folders, "."]) if isinstance(folder, str)]


importer = Importer()


def install() -> None:
    sys.meta_path.insert(0, importer)


def exempt_installed_imports() -> None:
    """Let installed packages import in the real world.

    They import once a process, not once a run, so they must draw nothing from a run.
    """
    bootstrap: Any = importlib._bootstrap
    real_find, real_load = bootstrap._find_spec, bootstrap._load_unlocked

    def find_spec(*args: Any) -> Any:
        with current.outside(keep_guard=True):
            return real_find(*args)

    def load(spec: importlib.machinery.ModuleSpec) -> Any:
        run = current.guarded
        if spec.loader is importer:  # type: ignore[comparison-overlap]
            return real_load(spec)
        # With no run to step out of, this may be a thread that an import started.
        with current.outside() if run else contextlib.nullcontext():
            module = real_load(spec)
            import_hooks.announce(spec.name, module)
        if run is not None and spec.name == "numpy.random":
            run.randomness.seed_numpy()
        return module

    bootstrap._find_spec, bootstrap._load_unlocked = find_spec, load
    import_hooks.announce_imported()
    if "numpy" in sys.modules:
        importlib.import_module("numpy.random")
