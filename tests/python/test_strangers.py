"""Only a job's own processes can join it, and no other caller can hold it up."""

import os
import random
import select
import socket
import stat
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from jobs import SECRET, assert_same, listening, local_names, started, variables_for
from support import Run

THE_LINE = "export YOKE_SECRET="
CHALLENGE, RESPONSE, HEADER = 36, 64, 136  # sizes in handshake.h and wire.h


@contextmanager
def rank_0(yoke, job, env):
    """The process, once it listens, and its address."""
    with started(yoke, [yoke.command("train", **job)], [env]) as (first,):
        (address,) = first.wait_until(lambda: listening(first.pid))
        yield first, address


def finish(yoke, job, first, env):
    yoke("train", env=env, **job)
    first.ends_with(0)
    return Run(job["output_dir"], first)


def test_a_process_with_another_secret_is_turned_away(yoke, job, alone):
    envs = variables_for(2)
    with rank_0(yoke, job, envs[0]) as (first, _):
        errors = [
            yoke.error("train", env=envs[1] | {"YOKE_SECRET": other, "HOME": yoke.folder}, **job)
            for other in (SECRET + "!", None)
        ]
        run = finish(yoke, job, first, envs[1] | {"YOKE_SECRET": SECRET + "\n"})
    assert all(THE_LINE in error and SECRET not in error for error in errors)
    assert run.stderr.count("was turned away") == 1 and SECRET not in run.stderr
    assert_same(run, alone)
    for path in filter(Path.is_file, job["output_dir"].rglob("*")):
        assert SECRET.encode() not in path.read_bytes()


def test_silent_slow_and_senseless_callers_do_no_harm(yoke, job, alone):
    envs, rng = variables_for(2), random.Random(0)
    with rank_0(yoke, job, envs[0]) as (first, address), ExitStack() as callers:
        for size in [0, 0, 1, RESPONSE - 1, RESPONSE, 5000] * 80:
            caller = callers.enter_context(socket.create_connection(address))
            assert len(caller.recv(CHALLENGE, socket.MSG_WAITALL)) == CHALLENGE
            caller.sendall(rng.randbytes(size))
        assert len(list(Path(f"/proc/{first.pid}/fd").iterdir())) < 200
        run = finish(yoke, job, first, envs[1])
    assert run.stderr.count("warning") == 1
    assert_same(run, alone)


@contextmanager
def mock_listener(serve):
    """Its port. `serve` gets each caller."""

    def run():
        with suppress(OSError):
            while True:
                with server.accept()[0] as caller:
                    serve(caller)

    with socket.create_server(("127.0.0.1", 0)) as server:
        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield server.getsockname()[1]
        finally:
            server.shutdown(socket.SHUT_RDWR)
            thread.join()


def pass_on(caller, address, sent, flip_at=None):
    """A proxy. `sent` gets the bytes of the caller and of rank 0, one of whose it may change."""
    with socket.create_connection(address) as onward:
        while True:
            for source in select.select([caller, onward], [], [])[0]:
                data, seen = bytearray(source.recv(1 << 16)), sent[source is onward]
                if not data:
                    return
                if source is onward and flip_at and 0 <= flip_at - len(seen) < len(data):
                    data[flip_at - len(seen)] ^= 1
                seen += data
                (caller if source is onward else onward).sendall(data)


def test_a_recorded_handshake_opens_nothing(yoke, job):
    envs, sent = variables_for(2), [bytearray(), bytearray()]
    with (
        rank_0(yoke, job, envs[0]) as (first, address),
        mock_listener(lambda caller: pass_on(caller, address, sent)) as port,
    ):
        finish(yoke, job, first, envs[1] | {"YOKE_PORT": port})
    assert all(len(side) > HEADER and SECRET.encode() not in side for side in sent)

    with rank_0(yoke, job, envs[0]) as (_, address), socket.create_connection(address) as caller:
        caller.sendall(sent[0][:RESPONSE])
        assert caller.makefile("rb").read()[CHALLENGE:] == bytes(32)

    def play_rank_0(caller):
        caller.sendall(sent[1][:1000])
        caller.recv(RESPONSE + 1, socket.MSG_WAITALL)

    with mock_listener(play_rank_0) as port:
        assert "different secrets" in yoke.error("train", env=envs[1] | {"YOKE_PORT": port}, **job)


@pytest.mark.parametrize("offset", [8, HEADER + 20], ids=["header", "body"])
def test_a_message_that_was_changed_on_the_way_is_refused(yoke, job, offset):
    envs, sent = variables_for(2), [bytearray(), bytearray()]
    flip_at = CHALLENGE + 32 + HEADER + offset  # after the proof and the welcome
    with (
        rank_0(yoke, job, envs[0]) as (_, address),
        mock_listener(lambda caller: pass_on(caller, address, sent, flip_at)) as port,
    ):
        error = yoke.error("train", status=1, env=envs[1] | {"YOKE_PORT": port}, **job)
    assert "changed on the way" in error


def test_a_rank_that_is_hung_up_on_calls_again(yoke, job):
    envs, calls = variables_for(2), []

    def serve(caller):
        calls.append(caller)
        if len(calls) > 2:
            pass_on(caller, address, [bytearray(), bytearray()])

    with rank_0(yoke, job, envs[0]) as (first, address), mock_listener(serve) as port:
        finish(yoke, job, first, envs[1] | {"YOKE_PORT": port})
    assert len(calls) == 3


def test_a_shared_home_needs_no_setting(yoke, job, tmp_path):
    (home := tmp_path / "home").mkdir()
    envs = variables_for(3, YOKE_SECRET=None, HOME=home)
    with started(yoke, [yoke.command("train", **job)] * 3, envs) as ranks:
        for rank in ranks:
            rank.ends_with(0)
    (path,) = home.glob(".yoke*")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600 and len(bytes.fromhex(path.read_text())) == 32
    path.chmod(0o640)
    error = yoke.error("train", env=envs[0], **job)
    assert f"{path}, is not a file of this user's alone" in error and THE_LINE in error


def test_a_short_secret_is_refused(yoke, job):
    error = yoke.error("train", env=variables_for(2, YOKE_SECRET="hunter2")[0], **job)
    assert "fewer than 16 characters" in error and THE_LINE in error and "hunter2" not in error


def test_one_host_admits_only_its_own_user(yoke, job, tmp_path):
    if os.geteuid():
        pytest.skip("only root can call as another user")
    envs = variables_for(2, LOCAL_WORLD_SIZE=2, YOKE_SECRET=None, HOME=tmp_path)
    call = "import os, socket, sys; os.setuid(int(sys.argv[2])); s = socket.socket(socket.AF_UNIX);"
    call += "s.connect(('\\0' + sys.argv[1]).ljust(108, '\\0')); print(len(s.recv(100)))"

    with started(yoke, [yoke.command("train", **job)], envs[:1]) as (first,):
        (name,) = first.wait_until(lambda: local_names(envs[0]["MASTER_PORT"]))
        for user, size in (65534, 0), (0, CHALLENGE):
            with started(yoke, [[sys.executable, "-c", call, name, str(user)]], [{}]) as (caller,):
                assert caller.ends_with(0) == str(size)
        assert listening(first.pid) == []
        finish(yoke, job, first, envs[1])
    assert not list(tmp_path.glob(".yoke*"))
