"""The same as `gramnet train`."""

import sys

from gramnet.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
