import base64

import litserve
from fastapi import Request, Response
from model import BATCH, PORT, WORKERS, Model


class Inference(litserve.LitAPI):
    def setup(self, device):
        self.model = Model()

    def decode_request(self, request: Request):
        return base64.b64decode(request["data"])

    def batch(self, inputs):
        return inputs

    def predict(self, data):
        return self.model(data) if BATCH > 1 else self.model([data])[0]

    def encode_response(self, output) -> Response:
        return Response(output)


if __name__ == "__main__":
    api = Inference(max_batch_size=BATCH, batch_timeout=0.001 if BATCH > 1 else 0)
    server = litserve.LitServer(api, accelerator="cpu", workers_per_device=WORKERS, fast_queue=True)
    server.run(host="127.0.0.1", port=PORT, log_level="warning", generate_client_file=False)
