"""Run by MicroPython: reads each meter twice with the board's own client, and prints the results as JSON.

Its input is the meters' settings as JSON. Its argument is the descriptor of a serial port that does not block.
"""

import json
import socket
import sys
import time

from wattherd_firmware.meters import open_readers
from wattherd_firmware.stream import TcpStream


class Wiring:
    def port(self, config):
        if "address" in config:
            return TcpStream(socket.getaddrinfo(*config["address"])[0][-1], time.ticks_ms)
        return open(int(sys.argv[1]), "r+b", 0)


configs, results = json.loads(sys.stdin.readline()), {}
readers = open_readers(configs, Wiring(), 100)
while sum(len(of_meter) >= 2 for of_meter in results.values()) < len(configs):
    for reader in readers:
        reader.poll(time.ticks_ms(), lambda name, watts, cause: results.setdefault(name, []).append(cause or watts))
    time.sleep_ms(5)
print(json.dumps([sys.implementation.name, [results[config["name"]][:2] for config in configs]]))
