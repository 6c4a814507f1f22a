"""Loads and runs mutated models in a child process, under caps on memory and time.

    python -m tests.engine.fuzz.campaign FIRST COUNT

Anything but an EngineError is a finding, and so is a crash or a hang. The number that it is
reported with makes the same model again.
"""

import gc
import multiprocessing
import pickle
import random
import resource
import signal
import sys
import traceback
import warnings
from collections import Counter, defaultdict
from contextlib import suppress

import onnx

from engine import EngineError, InputError, Limits, Session
from engine.cpu.allocator import out_of_memory
from tests.engine.conformance import make_cases
from tests.engine.cpu.harness import BrokenGuardError, Compiled
from tests.engine.fuzz.mutations import Mutant
from tests.engine.random_graphs import random_case, recipe_case
from tests.engine.recipes import RECIPES

ADDRESS_SPACE = 4 * 2**30
CPU_SECONDS = 8
RUN_SECONDS, RUN_MEMORY = 0.1, 2**24
LARGEST_ORIGINAL = 30_000  # bytes, with its data


def originals(conformance_cases):
    """Valid models, as bytes, with their feeds."""
    cases = [recipe_case(name, seed) for name in RECIPES for seed in range(3)]
    cases += [random_case(seed, steps=3) for seed in range(20)]
    found = [(case.model.SerializeToString(), case.feeds) for case in cases]
    for name, case in conformance_cases.items():
        if len(case) <= LARGEST_ORIGINAL and "_expanded" not in name:
            model, [(inputs, _), *_], *_ = pickle.loads(case)
            names = [info.name for info in model.graph.input]
            found.append((model.SerializeToString(), dict(zip(names, inputs, strict=False))))
    return found


def by_operators(models):
    """So that an operator with many cases is tried no more often than one with few."""
    families = defaultdict(list)
    for data, feeds in models:
        nodes = onnx.load_from_string(data).graph.node
        families[frozenset(node.op_type for node in nodes)].append((data, feeds))
    return [*families.values()]


def mutant(families, number):
    pick = random.Random(f"original {number}").choice
    return Mutant(*pick(pick(families)), number)


def attempt(data, feeds):
    """How far a model gets."""
    stage = "refused at load"
    try:
        session = Session(data, cache_dir="off", threads=1)
        stage = "refused at run"
        feeds = {spec.name: feeds[spec.name] for spec in session.inputs if spec.name in feeds}
        session.assess(feeds)
        session.run(None, feeds, limits=Limits(RUN_SECONDS, RUN_MEMORY))
    except EngineError as error:
        if str(out_of_memory()) in f"{error} {error.__cause__}":
            raise MemoryError("the child's cap stopped what the engine's limits did not") from error
        return stage
    with suppress(BrokenGuardError, InputError):
        compiled = Compiled(onnx.load_from_string(data))
        nodes = compiled.graph.nodes
        if compiled.launches and all(n.operator.deterministic and not n.subgraphs for n in nodes):
            compiled.run(feeds)
            return "ran between guard pages"
    return "ran"


def fuzz(models, numbers):
    """Yields (number, outcome, finding or None)."""
    context = multiprocessing.get_context("spawn")
    while numbers:
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(models, numbers, sender))
        child.start()
        sender.close()
        with receiver, suppress(EOFError):
            while numbers:
                yield numbers[0], *receiver.recv()
                numbers = numbers[1:]
        child.join()
        if numbers:
            outcome = "hung" if child.exitcode == -signal.SIGPROF else "crashed"
            yield numbers[0], outcome, f"exit code {child.exitcode}"
            numbers = numbers[1:]


def _work(models, numbers, sender):
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    families = by_operators(models)
    gc.freeze()
    gc.set_threshold(50_000)
    for number in numbers:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # It counts no time spent waiting.
        made = mutant(families, number)
        try:
            sender.send((attempt(made.data, made.feeds), None))
        except Exception:
            sender.send(("raised", f"after {made.applied}\n{traceback.format_exc()}"))


def report(models, numbers):
    outcomes = Counter()
    for number, outcome, finding in fuzz(models, numbers):
        outcomes[outcome] += 1
        if finding:
            print(f"#{number} {outcome}: {finding}", flush=True)
        if outcomes.total() % 100 == 0 or number == numbers[-1]:
            print(f"{outcomes.total():,} models: {dict(outcomes)}", flush=True)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    report(originals(make_cases()), range(first, first + count))
