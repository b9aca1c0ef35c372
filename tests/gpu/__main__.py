"""`daga-fast` on the stand-in GPU: python -m tests.gpu train DATA --model daga --device cuda"""

import sys

from .standin import stand_in_gpu

if __name__ == "__main__":
    from daga_fast.cli import main

    with stand_in_gpu():
        sys.exit(main())
