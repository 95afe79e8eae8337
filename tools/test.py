"""The same as `mmfewshot-ext test`."""

import sys

from mmfewshot_ext.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
