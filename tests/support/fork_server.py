"""Imports the modules that it is given, and then forks a Python process for each request on its standard input."""

import gc
import json
import os
import runpy
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path


def serve():
    """Returns only in a forked process, with the request that it is to carry out."""
    requests = socket.socket(fileno=os.dup(0))
    while True:
        message, files, _, _ = socket.recv_fds(requests, 2**20, 3)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG if message else 0)[0]:
                pass
        if not message:
            os._exit(0)
        if os.fork() == 0:
            requests.close()
            fork_and_report(*files)
            return json.loads(message)
        for file in files:
            os.close(file)


def fork_and_report(stdout, stderr, report):
    """Returns in the child. The parent writes the child's id to `report`, and later its exit code."""
    if pid := os.fork():
        os.write(report, f"{pid}\n".encode())
        _, status = os.waitpid(pid, 0)
        os.write(report, f"{os.waitstatus_to_exitcode(status)}\n".encode())
        os._exit(0)
    os.close(report)
    for number, file in enumerate([os.open(os.devnull, os.O_RDONLY), stdout, stderr]):
        os.dup2(file, number)
        os.close(file)
    # The old objects remember what they were opened on, such as a file that can be sought in.
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)


def run_as_python(arguments, folder, env):
    """Do what `python ARGUMENTS` does."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    if arguments[0] == "-c":
        sys.argv, sys.path[0] = ["-c", *arguments[2:]], ""
        main = sys.modules["__main__"] = type(sys)("__main__")
        exec(compile(arguments[1], "<string>", "exec"), vars(main))
    elif arguments[0] == "-m":
        sys.argv, sys.path[0] = arguments[1:], folder
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        script = Path(arguments[0]).resolve()
        sys.argv, sys.path[0] = arguments, str(script.parent)
        runpy.run_path(str(script), run_name="__main__")


if __name__ == "__main__":
    gc.disable()
    for name in sys.argv[1:]:
        import_module(name)
    gc.freeze()
    gc.enable()
    run_as_python(**serve())
