"""From submission to a verified model, beside the stock converters, which check nothing."""

import os
import statistics
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from tabulate import tabulate

from tensormill_workers.runtimes.onnx import OnnxRuntime

MODELS = {"LSTM": "lstm", "MobileNetV2": "mobilenet_v2", "ResNet50": "resnet50"}
TARGETS = ("onnx", "tflite", "frozen")
RUNS = int(os.environ.get("BENCH_RUNS", "3"))
STEPS = ["-m", "benchmarks.stock_converters"]


def run(mill, stack_pid, work):
    times, speeds = [], []
    for title, name in MODELS.items():
        python(*STEPS, "make", name, work, RUNS * len(TARGETS))
        fresh = iter(sorted(work.glob(f"{name}-*")))
        for target in TARGETS:
            sources, stock = [next(fresh) for _ in range(RUNS)], work / f"stock.{target}"
            ours = [
                measure(stack_pid, lambda s=s, t=target: mill.convert(s, to=t).result())
                for s in sources
            ]
            theirs = [measure_stock(target, source, stock) for source in sources]
            start = time.perf_counter()
            model = mill.convert(sources[-1], to=target).result()
            cached = time.perf_counter() - start
            (mine, my_peak), (other, other_peak) = summary(ours), summary(theirs)
            times.append(
                [title, target, other, mine, f"{other / mine:.1f}x", cached, other_peak, my_peak]
            )
            if target == "onnx":
                speeds.append([title, *latencies([stock, model.download(work / name)])])

    print(
        f"From a Keras 3 SavedModel; medians of {RUNS}. Tensormill's memory is its whole stack's.\n"
    )
    headers = [
        "Model",
        "Target",
        "Stock, s",
        "Tensormill, s",
        "Speed-up",
        "Cached, s",
        "Stock, GB",
        "Tensormill, GB",
    ]
    print(tabulate(times, headers, "github", floatfmt=".2f"), "\n")
    headers = ["One row in ONNX Runtime", "tf2onnx's model, ms", "Tensormill's, ms"]
    print(tabulate(speeds, headers, "github", floatfmt=".3g"))


def start_python(*arguments):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=Path(__file__).parents[1],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def finish(process):
    if process.wait():
        raise subprocess.CalledProcessError(process.returncode, process.args)


def python(*arguments):
    finish(start_python(*arguments))


def measure_stock(target, source, output):
    if target == "onnx":
        process = start_python("-m", "tf2onnx.convert", "--saved-model", source, "--output", output)
    else:
        process = start_python(*STEPS, target, source, output)
    return measure(process.pid, lambda: finish(process))


def measure(pid, action):
    """Return how long `action` takes, and the peak memory of a process and its descendants."""
    root, done, peaks = psutil.Process(pid), threading.Event(), [0]
    family = [root, *root.children(recursive=True)]

    def watch():
        while not done.wait(0.02):
            with suppress(psutil.Error):
                peaks.append(sum(process.memory_info().rss for process in family))

    watcher = threading.Thread(target=watch)
    watcher.start()
    start = time.perf_counter()
    try:
        action()
        return time.perf_counter() - start, max(peaks) / 1e9
    finally:
        done.set()
        watcher.join()


def summary(runs):
    return statistics.median(seconds for seconds, _ in runs), max(peak for _, peak in runs)


def latencies(paths):
    """Time the models in turns, so that a change in the machine's speed affects them alike."""
    runtimes = [OnnxRuntime(Path(path), os.cpu_count()) for path in paths]
    [spec] = runtimes[0].signature.inputs
    inputs = {spec.name: np.ones([size or 1 for size in spec.shape], spec.dtype)}
    timings = [[] for _ in runtimes]
    for _ in range(60):
        for runtime, seconds in zip(runtimes, timings, strict=True):
            start = time.perf_counter()
            runtime.infer(inputs)
            seconds.append(time.perf_counter() - start)
    return [1000 * statistics.median(seconds) for seconds in timings]
