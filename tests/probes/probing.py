"""What the probes share. Each is a function whose result, or errno, is printed under its name."""

import errno
import json
import socket
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
# Of server.py.
PORT = 7
PROBES = {}


def probe(function):
    PROBES[function.__name__] = function
    return function


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except TimeoutError:
        return "silence"
    except OSError as error:
        return errno.errorcode.get(error.errno, str(error))


def new(host, kind=socket.SOCK_STREAM, protocol=0, patience=20):
    made = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind, protocol)
    made.settimeout(patience)
    return made


def ask(host, port=PORT, kind=socket.SOCK_STREAM, patience=20):
    with new(host, kind, patience=patience) as client:
        client.connect((host, port))
        client.send(b"?")
        return client.recv(200).decode()


def ping(host, patience=20):
    with new(host, socket.SOCK_DGRAM, 58 if ":" in host else 1, patience) as client:
        client.sendto(bytes([128 if ":" in host else 8]) + bytes(7), (host, 0))
        return client.recvfrom(64)[1][0]


def output(command):
    done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    return [" ".join(line.split()) for line in done.stdout.splitlines()]


def main():
    print(json.dumps({name: outcome(PROBES[name]) for name in sys.argv[1:] or PROBES}))
