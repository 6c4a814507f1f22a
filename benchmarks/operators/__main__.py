import sys

from benchmarks.operators import main

sys.exit(main())
