import importlib.util

# atheris has wheels only for some platforms. Elsewhere the targets still get random bytes.
collect_ignore = [] if importlib.util.find_spec("atheris") else ["test_guided.py"]
