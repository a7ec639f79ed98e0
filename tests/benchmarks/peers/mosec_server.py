from model import BATCH, WORKERS, Model
from mosec import Server, Worker


class Inference(Worker):
    def __init__(self):
        super().__init__()
        self.model = Model()

    def deserialize(self, data):
        return data

    def serialize(self, data):
        return data

    def forward(self, data):
        return self.model(data) if BATCH > 1 else self.model([data])[0]


if __name__ == "__main__":
    server = Server()
    server.append_worker(Inference, num=WORKERS, max_batch_size=BATCH, max_wait_time=1)
    server.run()
