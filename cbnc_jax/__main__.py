import sys

from cbnc_jax.cli import main

sys.exit(main())
