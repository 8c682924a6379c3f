"""`make bench`: measures the speed and cost targets. It prints measurements, and asserts no timing."""

import importlib
import sys
import time

BENCHMARKS = [
    "partitions",
    "impact",
    "hot_partition",
    "drift",
    "indexes",
    "sstables",
    "scale",
    "simulated",
    "interfaces",
    "history",
    "top",
]

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    for name in sys.argv[1:] or BENCHMARKS:
        started = time.monotonic()
        print(f"\n## {name}", flush=True)
        importlib.import_module(f"tests.bench.{name}").main()
        print(f"({name} took {time.monotonic() - started:.0f} s)", flush=True)
