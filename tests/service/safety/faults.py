"""`inferd`, with faults that no known model causes. A model asks for one by the name of its input.

Each process that parses a model notes its pid in the file that PARSERS names.
"""

import ctypes
import os
import re
from pathlib import Path

import onnx

from engine import DeviceLostError, Session
from engine.graph import load
from service import registry
from service.cli import main

FAULTS = {
    b"fault_segv": lambda: ctypes.string_at(0),
    b"fault_abort": os.abort,
    b"fault_bug": lambda: 1 / 0,
    b"fault_memory": lambda: bytearray(2**33),
    b"fault_hang": lambda: re.fullmatch("(a+)+", "a" * 99 + "b"),
}


def noted(parse):
    def parse_and_note(model, *arguments, **keywords):
        with Path(os.environ["PARSERS"]).open("a") as file:
            print(os.getpid(), file=file)
        data = model.read_bytes() if isinstance(model, Path) else bytes(model)
        for name in filter(data.__contains__, FAULTS):
            FAULTS[name]()
        return parse(model, *arguments, **keywords)

    return parse_and_note


def losing_the_device(run):
    def run_or_fail(session, *arguments, **keywords):
        if session.inputs[0].name == "fault_device":
            fault = "the GPU has fallen off the bus"
            registry.device_fault = lambda device: fault
            raise DeviceLostError(fault)
        return run(session, *arguments, **keywords)

    return run_or_fail


if __name__ == "__main__":
    load.parse, onnx.load_model = noted(load.parse), noted(onnx.load_model)
    Session._run = losing_the_device(Session._run)
    main()
