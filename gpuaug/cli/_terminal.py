"""Messages go to standard error, so that standard output can be piped."""

import sys

from gpuaug.datasets._report import plain


def tell(message: str) -> None:
    print("gpuaug:", "\n".join(map(plain, message.split("\n"))), file=sys.stderr)
