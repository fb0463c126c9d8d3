"""The `yoke` command."""

import os
import signal
import sys

from yoke import _paths


def main() -> None:
    if sys.argv[1:2] == ["run"]:
        from yoke._patching.command import run  # the other commands start sooner without it

        run(sys.argv[2:])
        return
    _paths.announce_nvidia_packages()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    os.environ.setdefault("YOKE_PYTHON", sys.executable)  # runs W&B's SDK
    os.execv(_paths.library().with_name("yoke"), ["yoke", *sys.argv[1:]])


if __name__ == "__main__":
    main()
