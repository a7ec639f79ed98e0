"""`python -m tensormill_workers.health` succeeds while a worker on this host is checking in."""

import socket
import sys

from tensormill_shared.ledger.connection import connect
from tensormill_shared.ledger.roster import Roster
from tensormill_shared.settings import Settings

if __name__ == "__main__":
    workers = Roster(connect(Settings.from_env().redis_url)).workers()
    sys.exit(all(worker.host != socket.gethostname() for worker in workers))
