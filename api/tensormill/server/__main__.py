"""`python -m tensormill.server FD` serves the API on a socket that the local stack holds open."""

import socket
import sys

from tensormill.server.app import serve
from tensormill_shared.settings import Settings

serve(Settings.from_env(), socket.socket(fileno=int(sys.argv[1])))
