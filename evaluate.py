"""The same as `gramnet evaluate`."""

import sys

from gramnet.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
