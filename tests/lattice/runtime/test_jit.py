from lattice.runtime.jit import name_after_callees

SIZE = 64


def cached_name():
    def loop():
        return SIZE

    return name_after_callees(loop).__qualname__


def test_a_kernels_name_on_disk_follows_an_imported_constant(monkeypatch):
    before = cached_name()
    assert cached_name() == before
    monkeypatch.setitem(globals(), "SIZE", 32)
    assert cached_name() != before
