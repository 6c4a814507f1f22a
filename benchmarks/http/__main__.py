import sys

from benchmarks.http import main

sys.exit(main())
