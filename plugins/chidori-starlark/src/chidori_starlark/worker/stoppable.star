# The evaluator's own functions, as a file with stops needs them. Each replaces its namesake.

def _chidori_fail(*values):
    if not _chidori_note(" ".join(["fail:"] + [str(value) for value in values])):
        fail(*values)

# A key function that stops returns None, which the evaluator would fail to compare.
def _chidori_keyed(native):
    def keyed(*args, key = None, **options):
        if key == None:
            return native(*args, **options)
        items = list(args[0] if len(args) == 1 else args)
        keys = [key(item) for item in items if not _chidori_stop()]
        if _chidori_stop():
            return None
        found = native(range(len(items)), key = lambda index: keys[index], **options)
        return items[found] if type(found) == "int" else [items[index] for index in found]

    return keyed

def _chidori_mapping(native):
    return lambda fn, items: native(fn and (lambda item: _chidori_stop() or fn(item)), items)

_chidori_replacements = (
    [_chidori_fail] +
    [_chidori_keyed(each) for each in (max, min, sorted)] +
    [_chidori_mapping(each) for each in (filter, map)]
)
