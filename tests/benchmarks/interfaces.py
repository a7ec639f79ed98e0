"""The same work through the Python clients and the CLI, on the small CNN."""

import asyncio
import os
import statistics
import time

import numpy as np
from tabulate import tabulate

from benchmarks import bulk, served
from fleet import run_cli
from tensormill import AsyncClient


def median_seconds(action, runs):
    action()
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


async def many_callers(model, item, expected, callers=64, each=200):
    async with AsyncClient() as mill:

        async def call():
            return [await mill.predict(model, item) for _ in range(each)]

        began = time.perf_counter()
        answers = await asyncio.gather(*(call() for _ in range(callers)))
        rate = callers * each / (time.perf_counter() - began)
    found = [scores for some in answers for answer in some for scores in answer.values()]
    assert np.allclose(found, expected, rtol=1e-3)
    return rate


def run(mill, stack_pid, work):
    model, path = served.prepare(mill, "Small CNN", work)
    random, pictures = np.random.default_rng(0), list(bulk.jpegs((32, 32)))
    item = random.random((1, 32, 32, 3), np.float32)
    np.save(work / "one.npy", item)
    np.save(work / "many.npy", random.random((20_000, 32, 32, 3), np.float32))
    for count in (5000, 50_000):
        (work / f"{count}").mkdir()
        for number in range(count):
            (work / f"{count}" / f"{number}.jpg").write_bytes(pictures[number % len(pictures)])

    def both(python, *words, runs=3):
        cli = median_seconds(lambda: run_cli(os.environ, *words), runs)
        return f"{median_seconds(python, runs) * 1000:,.0f}", f"{cli * 1000:,.0f}"

    def infer(name, output):
        scaling = "raw" if name.endswith(".npy") else "unit"

        def python():
            results = mill.infer(model, work / name, preprocess=scaling).result()
            assert results.summary["failed"] == 0
            results.download(work / output)

        words = ("infer", model.name, work / name, "--preprocess", scaling, "-o", work / output)
        return both(python, *words)

    mill.convert(path).result()
    one = median_seconds(lambda: mill.predict(model, item), 2000)
    rows = [
        ("`--help`", "", f"{median_seconds(lambda: run_cli(os.environ, '--help'), 5) * 1000:.0f}"),
        ("A cached conversion", *both(lambda: mill.convert(path).result(), "convert", path)),
        ("`predict`, one item", f"{one * 1000:.2f}", ""),
        ("`infer`, one item", *infer("one.npy", "out.npz")),
        ("`infer`, an array of 20,000 (246 MB)", *infer("many.npy", "out.npz")),
        ("`infer`, a folder of 5,000 JPEGs", *infer("5000", "out.jsonl")),
        ("`infer`, a folder of 50,000 JPEGs", *infer("50000", "out.jsonl")),
    ]
    print(tabulate(rows, ("Median ms", "Python", "CLI"), "github", disable_numparse=True))
    [expected] = mill.predict(model, item).values()
    rate = asyncio.run(many_callers(model, item, expected))
    print(f"\n`AsyncClient`, 64 callers in one process: {rate:,.0f} calls/s")
