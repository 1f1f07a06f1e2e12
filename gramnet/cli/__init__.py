"""The command line: parsing and printing, and nothing else. A command's module is imported only when it runs."""

import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from gramnet.cli.arguments import parse
from gramnet.errors import InputError, TrainingError
from gramnet.printable import printable


def main(argv: Sequence[str] | None = None) -> int:
    """Exits with 2 for bad input, 1 for a run or a write that failed, and 130 when stopped."""
    arguments = parse(sys.argv[1:] if argv is None else list(argv))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe may otherwise have an encoding that lacks the user's letters
        sys.stdout.reconfigure(encoding="utf-8")
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)  # each row is a short-lived list or dict, and would bring the next collection nearer
    try:
        for plugin in arguments.plugin:
            importlib.import_module("gramnet.models.registry").load_plugin(Path(plugin).expanduser())
        importlib.import_module(f"{__name__}.{arguments.command}").run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `gramnet predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (
        InputError,
        FileNotFoundError,
        PermissionError,
        NotADirectoryError,
        IsADirectoryError,
        FileExistsError,
    ) as error:
        return _fail(str(error), 2)
    except (TrainingError, OSError) as error:
        return _fail(str(error), 1)
    except MemoryError:
        return _fail("This machine ran out of memory. Lower the model's sizes, or set data.max_rows.", 1)
    except KeyboardInterrupt as stop:
        print(f"Stopped. {stop}".strip(), file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
        gc.set_threshold(*thresholds)
    return 0


def _fail(message: str, code: int) -> int:
    print(f"Error: {printable(message)}", file=sys.stderr)
    return code
