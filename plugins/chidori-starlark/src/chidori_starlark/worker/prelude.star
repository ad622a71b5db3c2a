# The builtins that take functions or other values which the evaluator cannot pass to Python.

def _chidori_require_function(builtin, fn):
    if type(fn) != "function":
        fail("%s takes a function, as in `lambda: prompt(text)`, not a %s." % (builtin, type(fn)))

def _chidori_attempt(fn):
    value = fn() if _chidori_begin() else None
    error = _chidori_end()
    return {"value": value if error == None else None, "error": error}

def try_call(fn, **ignored):
    _chidori_require_function("try_call", fn)
    return _chidori_attempt(fn)

def parallel(fns, **ignored):
    for fn in fns:
        _chidori_require_function("parallel", fn)
    return [fn() for fn in fns if not _chidori_stop()]

def retry(fn, max_attempts = 3, backoff = "exponential", initial_delay_ms = 200, **ignored):
    _chidori_require_function("retry", fn)
    if backoff not in ("exponential", "linear", "constant"):
        fail('The backoff of retry is "exponential", "linear" or "constant", not %r.' % (backoff,))
    if type(max_attempts) != "int" or type(initial_delay_ms) not in ("int", "float"):
        given = (max_attempts, initial_delay_ms)
        fail("retry takes a whole max_attempts and a numeric initial_delay_ms, not %r and %r." % given)
    for tries in range(1, max_attempts):
        if _chidori_stop():
            return None
        attempt = _chidori_attempt(fn)
        if attempt["error"] == None:
            return attempt["value"]
        factor = {"exponential": 1 << min(tries - 1, 30), "linear": tries, "constant": 1}[backoff]
        _chidori_back_off(initial_delay_ms * factor)
    return None if _chidori_stop() else fn()

def print(*values):
    _chidori_print(" ".join([str(value) for value in values]))
