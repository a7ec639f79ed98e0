import bentoml
from model import WORKERS, Model
from starlette.responses import Response


@bentoml.service(
    workers=WORKERS, logging={"access": {"enabled": False}}, metrics={"enabled": False}
)
class Inference:
    def __init__(self):
        self.model = Model()

    @bentoml.api
    async def predict(self, data: bytes, /):
        return Response(self.model([data])[0])
