"""JPEGs in S3, beside one Celery task for each file and beside the limit in one process."""

import io
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import obstore
import onnxruntime
import psutil
from celery import Celery
from PIL import Image
from redis import Redis
from tabulate import tabulate

from benchmarks import rivals, served
from fleet import eventually
from tensormill_shared.store.s3 import s3_client

FILES = 5000
DISTINCT = 100
SIZES = {"Small CNN": (32, 32), "MobileNetV2": (500, 375)}


def jpegs(size):
    random = np.random.default_rng(0)
    for _ in range(DISTINCT):
        coarse = Image.fromarray(random.integers(0, 256, (6, 8, 3), np.uint8))
        smooth = np.asarray(coarse.resize(size, Image.Resampling.BICUBIC), np.float32)
        grainy = (smooth + random.normal(0, 6, smooth.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(grainy).save(content := io.BytesIO(), "JPEG", quality=85)
        yield content.getvalue()


def upload(prefix, pictures, count):
    endpoint = os.environ["TENSORMILL_S3_ENDPOINT"]
    store = obstore.store.S3Store("photos", endpoint=endpoint, client_options={"allow_http": True})
    keys = [f"{prefix}/{number:06}.jpg" for number in range(count)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: store.put(keys[n], pictures[n % DISTINCT]), range(count)))
    return keys


def in_process(path, pictures):
    """Decode and run from memory on every core. Return the best rate and the classes."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    [spec] = session.get_inputs()

    def classify(batch):
        images = [Image.open(io.BytesIO(content)) for content in batch]
        pixels = [np.asarray(i.resize(spec.shape[1:3], Image.Resampling.BILINEAR)) for i in images]
        return session.run(None, {spec.name: np.float32(pixels) / 255})[0].argmax(1)

    rates = []
    for size in (1, 25):
        batches = [pictures[start : start + size] for start in range(0, DISTINCT, size)] * 10
        began = time.perf_counter()
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            classes = np.concatenate(list(pool.map(classify, batches)))
        rates.append(len(classes) / (time.perf_counter() - began))
    return max(rates), classes[:DISTINCT]


def one_task_a_file(path, keys, work):
    rates = []
    for workers in (2, 4):
        with rivals.serving("Textbook", path, work, workers, 1) as (_, redis):
            results = Redis.from_url(redis)
            with Celery(broker=redis) as queue, queue.producer_or_acquire() as producer:
                for batch in (keys[:50], keys):  # The first warms the workers up.
                    results.delete("classes")
                    began = time.perf_counter()
                    for key in batch:
                        queue.send_task("classify", [key], producer=producer, serializer="pickle")
                    eventually(lambda r=results, b=batch: r.hlen("classes") == len(b), 300)
            rates.append(len(keys) / (time.perf_counter() - began))
            classes = list(map(int, results.hmget("classes", keys)))
    return max(rates), classes


def through_tensormill(mill, model, prefix):
    """Return the rate, the classes, and the peak memory of the CPU worker's job process."""
    [worker] = [worker for worker in mill.workers() if worker.role == "cpu"]
    [process] = [
        c for c in psutil.Process(worker.pid).children() if "job_" in " ".join(c.cmdline())
    ]
    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(0.05):
            peak[0] = max(peak[0], process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    rows = mill.infer(model, f"s3://photos/{prefix}/", preprocess="unit", top_k=1).result().rows()
    rate = len(rows) / (time.perf_counter() - began)
    done.set()
    return rate, [row["top"][0]["index"] for row in rows], peak[0]


def run(mill, stack_pid, work):
    s3_client(os.environ["TENSORMILL_S3_ENDPOINT"]).create_bucket(Bucket="photos")
    rows = []
    for title, size in SIZES.items():
        model, path = served.prepare(mill, title, work)
        pictures = list(jpegs(size))
        limit, expected = in_process(path, pictures)
        upload(f"{model.name}-warm", pictures, 64)
        through_tensormill(mill, model, f"{model.name}-warm")
        for count in (FILES, 10 * FILES) if title == "Small CNN" else (FILES,):
            keys = upload(prefix := f"{model.name}-{count}", pictures, count)
            rate, classes, peak = through_tensormill(mill, model, prefix)
            assert np.array_equal(classes, np.resize(expected, count))
            if count == FILES:
                textbook, classes = one_task_a_file(path, keys, work)
                assert np.array_equal(classes, np.resize(expected, count))
            rows.append(
                (
                    f"{title}, {count:,} of {size[0]}x{size[1]}",
                    *(f"{rate:,.0f}", f"{textbook:,.0f}", f"{rate / textbook:.1f}x"),
                    *(f"{limit:,.0f}", f"{rate / limit:.0%}", f"{peak / 1e6:.0f}"),
                )
            )
    headers = ("Files/s", "Tensormill", "One task a file", "Our lead", "In process, no S3")
    print(tabulate(rows, (*headers, "Our share", "Peak MB"), "github", disable_numparse=True))
