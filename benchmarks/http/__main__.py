import signal
import sys

from benchmarks.http import main

signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no server is left running
sys.exit(main())
