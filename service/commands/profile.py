"""`inferd profile`."""

from argparse import Namespace

from engine import Session, StepProfile
from service.commands.local import feeds_for, open_session, print_feeds
from service.commands.table import print_json, print_table
from service.hub import locate
from service.timing import median_steps


def run(arguments: Namespace) -> None:
    session = open_session(locate(arguments.model).model, arguments)
    feeds = feeds_for(session, arguments)
    session.run(None, feeds)  # warms the caches
    steps, runs = median_steps(session, feeds)
    if arguments.json:
        setting = {"device": session.device, "threads": session.threads, "runs": runs}
        print_json(setting | {"steps": [step._asdict() for step in steps]})
    else:
        print_feeds(feeds)
        _report(session, steps, runs)


def _report(session: Session, steps: list[StepProfile], runs: int) -> None:
    # The last entry is no step, but the time between them.
    timed = [(step, step.seconds) for step in steps]
    total = sum(step.seconds for step in steps)

    def share(seconds: float) -> str:
        return f"{seconds / total:.1%}" if total else ""

    rows = [
        (
            f"{seconds * 1e3:.4f}",
            share(seconds),
            f"{step.flops / seconds / 1e9:.1f}" if step.flops and seconds else "",
            step.kernel or "-",
            step.label,
        )
        for step, seconds in timed
    ]
    print()
    print_table(("MS", "SHARE", "GFLOP/S", "KERNEL", "STEP"), rows, alignment=">>><<")
    print(
        f"\n{total * 1e3:.3f} ms in {len(steps) - 1} steps on {session.device}, "
        f"threads: {session.threads}. Each time is the median of {runs} runs."
    )
    untuned = sorted(
        ((t, step.label) for step, t in timed[:-1] if step.kernel is None), reverse=True
    )
    if not untuned:
        print("Every step ran in a tuned kernel.")
        return
    print(f"\nWith no tuned kernel, {share(sum(seconds for seconds, _ in untuned))} of the time:")
    rows_untuned = [(f"{seconds * 1e3:.4f}", share(seconds), label) for seconds, label in untuned]
    print_table(("MS", "SHARE", "STEP"), rows_untuned, alignment=">><")
