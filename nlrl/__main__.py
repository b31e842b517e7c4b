"""`python -m nlrl` is the `nlrl` command."""

import sys

from nlrl.cli import main

sys.exit(main())
