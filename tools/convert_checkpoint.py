"""The same as `mmfewshot-ext convert`."""

import sys

from mmfewshot_ext.cli import main

if __name__ == "__main__":
    sys.exit(main(["convert", *sys.argv[1:]]))
