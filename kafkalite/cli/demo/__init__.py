"""`kafkalite demo`: stories of faults, played on a real cluster. Every figure is from that run.

`--help` loads this module, so the scenarios' own are loaded only when one is played.
"""

import importlib

SCENARIOS = {
    "failover": "A leader is killed amid orders, and Spark lands them all",
    "controller": "The controller dies, and another broker takes over",
    "cut-off": "A leader is cut off from the others, and does not know it",
    "min-isr": "The ISR falls below its minimum, and writes are refused",
    "rebalance": "A group's members come and go, and share the work anew",
    "acks-1": "acks=1 loses acknowledged records, and acks=all does not",
    "unclean": "An unclean election loses records, and the default does not",
}


def run_demo(scenario: str = "failover", *, by_step: bool = False) -> bool:
    """Tells whether the audit passed. Each scenario is the `play` of the module with its name."""
    from kafkalite.cli.demo.choose_screen import open_screen

    module = importlib.import_module(f"{__name__}.{scenario.replace('-', '_')}")
    with open_screen(f"{scenario}: {SCENARIOS[scenario]}", by_step=by_step) as screen:
        verdict = module.play(screen)
        screen.conclude(verdict)
    return bool(verdict.passed)
