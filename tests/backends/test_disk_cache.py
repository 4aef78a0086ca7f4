"""Machine code on disk: it is used again, and nothing that happens to the files reaches the program."""

import ctypes
import dataclasses
import functools
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from judging import run_python
from test_engine import returning

import onepass as op
from onepass.codegen import disk_cache, engine
from onepass.codegen.target import host
from onepass.runtime import native

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes or owners")

PROGRAM = """
    import numpy as np, onepass as op
    from judging import running_on
    from onepass.codegen import llvm

    compiled, compile_ir = [], llvm.compile_ir
    llvm.compile_ir = lambda *job: compiled.append(None) or compile_ir(*job)
    x, fused = np.arange(1000.0), op.fuse(lambda x: (np.exp(-x) * 2)[x > 1].sum())
    with running_on("jit"):
        for _ in range(3):
            assert (op.add(x, x) == x + x).all() and fused(x) == fused.__wrapped__(x)
    print(len(compiled))
    """


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("ONEPASS_CACHE_DIR", str(tmp_path))
    disk_cache.folder.cache_clear()
    yield tmp_path
    disk_cache.folder.cache_clear()


def files(root):
    return sorted(path for path in root.rglob("*") if path.is_file())


def is_compiled(recipe, code=b"machine code"):
    if found := disk_cache.read(recipe):
        assert found == code
    else:
        disk_cache.write(recipe, code)
    return not found


def test_processes_fill_the_cache_together_and_a_later_one_compiles_nothing(root):
    with ThreadPoolExecutor(4) as pool:
        assert sum(map(int, pool.map(run_python, [PROGRAM] * 4))) >= 4
    assert run_python(PROGRAM) == "0"
    objects = {path.read_bytes()[32:] for path in files(root)}  # A kernel is there under its IR and under its key.
    for path in files(root):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert int(run_python(PROGRAM)) >= len(objects)


def test_a_kernel_is_found_by_its_key_until_the_source_changes(root):
    """It runs a copy of the package, and edits the generator: first between runs, and then within one."""
    shutil.copytree(op.__path__[0], root / "onepass", copy_function=shutil.copyfile)  # Wine lacks the default.
    program = """
        import os, sys, time, numpy as np
        sys.path.insert(0, sys.argv[1])
        from onepass.support import sources
        import onepass as op
        sources._SETTLED_BEFORE = time.time_ns()  # Rather than wait for the copy to age.
        if len(sys.argv) > 2:
            time.sleep(0.02)
            os.utime(sys.argv[2])
        op.config(backend="jit")
        print(op.add(np.full(99, 5.0), 2.0)[0], "onepass.backends.jit.kernels.tile" in sys.modules)
        """
    assert [run_python(program, root) for _ in range(2)] == ["7.0 True", "7.0 False"]
    generator, before = root / "onepass/codegen/values.py", len(files(root / "onepass-code"))
    generator.write_text(generator.read_text().replace('on_float="fadd"', 'on_float="fsub" '))
    assert run_python(program, root, generator) == "3.0 True" and len(files(root / "onepass-code")) == before + 1
    assert [run_python(program, root) for _ in range(2)] == ["3.0 True", "3.0 False"]


@pytest.mark.parametrize("is_listed", [False, True])
def test_code_with_an_address_is_generated_in_each_run_unless_that_is_listed(root, monkeypatch, is_listed):
    monkeypatch.setattr(engine, "_generators", lambda: "unchanged")
    generate = mock.Mock(side_effect=returning)
    for thing in (object(), object()):
        addresses = [id(None), id(thing) if is_listed else id(True)]
        (code,) = engine.load([engine.Source("key", functools.partial(generate, thing, addresses), addresses)])
        assert ctypes.CFUNCTYPE(ctypes.c_void_p)(code.address("get"))() == id(thing)
    assert generate.call_count == 2 - is_listed


def test_the_runtime_lists_every_address_that_it_refers_to():
    """If this fails, add the new one to `native._addresses`. Otherwise every run generates the runtime's IR."""
    assert set(native.generate(host(), print).symbols.values()) <= set(native._addresses(print))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: bytes(len(data)),
        bytes.swapcase,
    ],
)
def test_a_damaged_file_is_replaced(root, damage):
    assert is_compiled("a")
    (path,) = files(root)
    path.write_bytes(damage(path.read_bytes()))
    assert [is_compiled("a"), is_compiled("a")] == [True, False]


def test_a_file_under_another_name_is_not_used(root):
    assert is_compiled("a", b"first") and is_compiled("b", b"second")
    first, second = files(root)
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0]), first.write_bytes(contents[1])
    assert is_compiled("a", b"first") and is_compiled("b", b"second")


def test_all_that_decides_the_code_is_in_the_key(root, monkeypatch):
    module, target = returning(None), host()
    cpus = ("generic", "x86-64" if target.is_x86 else "cortex-a53")
    for options in [
        {"target": target},
        {"target": target},
        {"target": dataclasses.replace(target, cpu=next(each for each in cpus if each != target.cpu))},
        {
            "target": dataclasses.replace(
                target, features=target.features - {"sse3"} if target.is_x86 else target.features ^ {"crc"}
            )
        },
        {"target": target, "effort": 0},
        {"target": target, "passes": True},
    ]:
        engine.object_code(module, **options)
    assert len(files(root)) == 5
    monkeypatch.setattr(engine.llvm, "RELEASE", "another")
    monkeypatch.setattr(engine, "_toolchain", engine._toolchain.__wrapped__)
    engine.object_code(module, target)
    assert len(files(root)) == 6


def test_the_least_recently_used_files_go_at_the_cap_and_no_others(root, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 16 * 3 * 4096)
    assert is_compiled("often")
    (often,) = files(root)
    (foreign := often.with_name("notes.txt")).write_text("mine")
    (abandoned := often.with_suffix(".0123")).write_text("half")
    for number in range(300):
        for path in files(often.parent):  # A file system's clock may be too coarse to tell these calls apart.
            os.utime(path, (0, path.stat().st_mtime - 10))
        assert not is_compiled("often") and is_compiled(str(number))
    assert len(files(root)) == 16 * 3 + 1
    assert foreign.exists() and not abandoned.exists()


def test_the_cache_may_be_deleted_while_it_is_in_use(root):
    assert is_compiled("a")
    shutil.rmtree(root)
    assert [is_compiled("a"), is_compiled("a")] == [True, False]


def test_a_write_that_fails_leaves_nothing_behind(root, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "replace", refuse)
    assert is_compiled("a") and is_compiled("a") and not files(root)


def test_with_nowhere_to_write_or_an_empty_setting_there_is_no_cache(root, monkeypatch):
    (file := root / "file").touch()
    monkeypatch.chdir(root)
    for setting in (str(file / "below"), ""):
        monkeypatch.setenv("ONEPASS_CACHE_DIR", setting)
        disk_cache.folder.cache_clear()
        assert is_compiled("a") and is_compiled("a") and list(root.iterdir()) == [file]


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")
def test_by_default_it_is_in_the_users_cache_folder(root, monkeypatch):
    monkeypatch.delenv("ONEPASS_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(root))
    assert disk_cache.folder() == str(root / "onepass/onepass-code")


@posix_only
def test_it_is_private_whatever_the_umask(root):
    before = os.umask(0)
    try:
        assert is_compiled("a")
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in sorted(root.rglob("*"))] == [0o700, 0o700, 0o600]


@posix_only
def test_what_another_user_could_have_written_is_not_used(root, monkeypatch):
    assert is_compiled("a")
    files(root)[0].chmod(0o666)
    assert [is_compiled("a"), is_compiled("a")] == [True, False]
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert is_compiled("a")
    os.chmod(disk_cache.folder(), 0o777)
    disk_cache.folder.cache_clear()
    assert disk_cache.folder() is None


def test_a_large_cache_is_trimmed_now_and_then_and_stays_near_its_cap(root, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 128 * 4096)
    monkeypatch.setattr(disk_cache, "_SHARDS", 1)
    monkeypatch.setattr(disk_cache, "_trim", trim := mock.Mock(side_effect=disk_cache._trim))
    recipes = (each for each in map(str, range(8000)) if disk_cache.digest(each).startswith("0"))
    writes = sum(map(is_compiled, recipes))
    assert 128 <= len(files(root)) < 170 and trim.call_count < writes / 4
