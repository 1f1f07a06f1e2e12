"""Starting one process for each device. Lightning's own launcher would run the user's whole script again."""

import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from gramnet.config import Training
from gramnet.errors import InputError, TrainingError
from gramnet.models.registry import PLUGINS, load_plugin
from gramnet.runtime.ragged import pickled
from gramnet.runtime.threads import thread_count
from gramnet.training.world import World, joined, launched_world

R = TypeVar("R")
_FAILED = 3


def launch(training: Training, task: Callable[[World], R], mine: Callable[[World], R]) -> R:
    """Run `mine` here and `task` in a new process for each other device of this machine, all in one world."""
    from gramnet.training.neural.process import as_rank  # which imports torch

    node = int(os.environ.get("NODE_RANK", 0))
    if training.nodes > 1 and not {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK"} <= os.environ.keys():
        raise InputError(
            f"training.nodes is {training.nodes}. Start the same command on each machine with MASTER_ADDR, MASTER_PORT "
            "and NODE_RANK set, or start it with torchrun or srun."
        )
    size, first = training.devices * training.nodes, node * training.devices
    meeting = {} if training.nodes > 1 else {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(_free_port())}
    shared = meeting | {"WORLD_SIZE": str(size), "LOCAL_WORLD_SIZE": str(training.devices)}
    shared["OMP_NUM_THREADS"] = str(max(thread_count() // training.devices, 1))
    message, descriptors = pickled((training, task))
    message = pickle.dumps(PLUGINS) + message
    workers = []
    try:
        for local in range(1, training.devices):
            env = (
                os.environ
                | shared
                | {"RANK": str(first + local), "LOCAL_RANK": str(local), "PYTHONPATH": os.pathsep.join(sys.path)}
            )
            command = [sys.executable, "-m", __name__]
            workers.append(
                subprocess.Popen(command, stdin=subprocess.PIPE, env=env, pass_fds=descriptors, start_new_session=True)
            )
        for worker in workers:
            if worker.stdin:
                worker.stdin.write(message)
                worker.stdin.flush()
        world = World(first, size, 0, training.nodes)
        with as_rank(shared | {"RANK": str(first), "LOCAL_RANK": "0"}), joined(world, training):
            return mine(world)
    except RuntimeError as error:
        if not isinstance(error, TrainingError) and "onnection" in str(error):
            raise TrainingError(
                "One of the training processes ended. Pass --resume to go on from the last checkpoint."
            ) from error
        raise
    finally:
        for worker in workers:
            if worker.stdin:
                with suppress(OSError):
                    worker.stdin.close()
            worker.wait()


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _work() -> None:
    """A worker takes its task from its launcher's pipe, and ends when that pipe closes, even after a kill -9."""
    for plugin in pickle.load(sys.stdin.buffer):
        load_plugin(plugin)
    training, task = pickle.load(sys.stdin.buffer)

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
    world: Any = launched_world(training)
    try:
        with joined(world, training):
            task(world)
    except (InputError, TrainingError, KeyboardInterrupt):  # the first rank meets the same, and reports it
        os._exit(_FAILED)


if __name__ == "__main__":
    _work()
