"""FastAPI in front of Celery, with one task for each request or file."""

import io
import os
from functools import cache

import boto3
import numpy as np
from celery import Celery
from fastapi import FastAPI, Request, Response
from model import Model
from PIL import Image
from starlette.concurrency import run_in_threadpool

queue = Celery(broker=os.environ["REDIS"], backend=os.environ["REDIS"])
queue.conf.update(task_serializer="pickle", result_serializer="pickle", accept_content=["pickle"])
app = FastAPI()
model = cache(Model)
s3 = cache(lambda: boto3.client("s3", endpoint_url=os.environ["TENSORMILL_S3_ENDPOINT"]))


@queue.task(name="infer")
def infer(body):
    return model()([body])[0]


@queue.task(name="classify", ignore_result=True)
def classify(key):
    image = Image.open(io.BytesIO(s3().get_object(Bucket="photos", Key=key)["Body"].read()))
    image = image.convert("RGB").resize(model().shape[:2], Image.Resampling.BILINEAR)
    scores = model()([(np.asarray(image, np.float32) / 255).tobytes()])[0]
    # Cheaper than a result of Celery's own for each file.
    queue.backend.client.hset("classes", key, int(np.frombuffer(scores, np.float32).argmax()))


@app.post("/predict")
async def predict(request: Request):
    body = await request.body()
    return Response(await run_in_threadpool(lambda: infer.delay(body).get(60)))
