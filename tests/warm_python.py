"""A stand-in for the `python` command, whose processes begin with the libraries imported.

Importing PyTorch and OpenMMLab takes longer than most of what the tests then do with them. So a
server imports them once, and forks for each command. The fork takes over the command's arguments,
environment, folder and standard streams, and is killed if the command is.

    python warm_python.py serve FOLDER
    FOLDER/python [-u] (SCRIPT | -m MODULE | -c PROGRAM) [ARGS...]

It is no way to test Python's start-up or shutdown, or a variable that a library reads on import.
"""

import atexit
import gc
import json
import os
import runpy
import select
import shlex
import signal
import socket
import sys
import threading
import traceback
from pathlib import Path

STREAMS = [0, 1, 2]
LIBRARIES = (
    *("mmfewshot_ext.engine", "mmseg.datasets", "mmseg.engine", "torch.distributed.run"),
    "matplotlib.backends.backend_agg",
    "matplotlib.figure",
)


def ask_server(folder, arguments):
    """Have the server run a command. Returns its exit status."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(folder / "socket"))
    socket.send_fds(connection, [b"!"], STREAMS)
    request = dict(arguments=arguments, env=dict(os.environ), cwd=str(Path.cwd()))
    connection.sendall(json.dumps(request).encode() + b"\n")
    answers = connection.makefile()
    process_id = int(answers.readline())
    signal.signal(signal.SIGTERM, lambda number, _: os.kill(process_id, number))
    return int(answers.readline())


def serve(folder):
    """Serve until the standard input closes. Only the forks return a connection."""
    gc.disable()
    for name in LIBRARIES:
        __import__(name)
    gc.freeze()
    gc.enable()
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(folder / "socket"))
    listener.listen()
    client = shlex.join([sys.executable, "-S", __file__, "ask", str(folder)])
    (folder / "python").write_text(f'#!/bin/sh\nexec {client} "$@"\n')
    (folder / "python").chmod(0o755)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that finished forks need no waiting for
    print("ready", flush=True)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return connection
        connection.close()
    os._exit(0)


def take_over(connection):
    """Become the process that the client asks for, and return the arguments for its Python."""
    _, streams, _, _ = socket.recv_fds(connection, 1, len(STREAMS))
    with connection.makefile() as lines:
        request = json.loads(lines.readline())
    if process_id := os.fork():
        try:
            watch(process_id, connection)
        finally:
            os._exit(0)
    connection.close()
    for stream, number in zip(streams, STREAMS, strict=True):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    # New processes would not share their random numbers.
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].seed()
    return request["arguments"]


def watch(process_id, connection):
    """Tell the client how the process ends, or kill the process if the client ends first."""

    def kill_with_client():
        try:
            connection.recv(1)
        finally:
            os.kill(process_id, signal.SIGKILL)

    threading.Thread(target=kill_with_client, daemon=True).start()
    connection.sendall(f"{process_id}\n".encode())
    _, status = os.waitpid(process_id, 0)
    connection.sendall(f"{os.waitstatus_to_exitcode(status)}\n".encode())


def run_as_python(arguments):
    if arguments[0] == "-u":  # as the server is already
        arguments = arguments[1:]
    if arguments[0] == "-c":
        sys.argv, sys.path[0] = ["-c", *arguments[2:]], ""
        exec(arguments[1], {"__name__": "__main__"})
    elif arguments[0] == "-m":
        sys.argv, sys.path[0] = arguments[1:], str(Path.cwd())
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = arguments, str(Path(arguments[0]).resolve().parent)
        runpy.run_path(arguments[0], run_name="__main__")


def exit_status(arguments):
    try:
        run_as_python(arguments)
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except Exception:
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    role, folder = sys.argv[1], Path(sys.argv[2])
    if role == "ask":
        sys.exit(ask_server(folder, sys.argv[3:]))
    arguments = take_over(serve(folder))
    sys.executable = str(folder / "python")  # for torchrun's workers and `cross-validate`'s jobs
    status = exit_status(arguments)
    atexit._run_exitfuncs()
    os._exit(status)  # Python would take another second to free the libraries' objects
