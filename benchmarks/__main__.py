import sys

from benchmarks.models import main

sys.exit(main())
