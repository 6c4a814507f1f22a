"""Times inferd beside other engines, after checking every answer. See docs/benchmarks.md."""

import os
import sys

# Both peers report usage to their makers from the moment they are imported, so this comes first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# None makes the import fail, and OpenVINO then uses a stub of its own that sends nothing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
