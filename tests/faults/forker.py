"""The far end of a `Launcher`. It takes orders until its input ends, and then kills what it has started."""

import gc
import json
import os
import signal
import sys

import moorage.cli.serve
import moorage.cli.sim
import moorage.sim.host
from moorage.cli import main
from tests.faults.witness import WitnessedHypervisor

statuses = {}


def start(words, log):
    if pid := os.fork():
        statuses[pid] = None
        return pid
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        sink = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(sink, 1)
        os.dup2(sink, 2)
        os._exit(main.run(words))
    finally:
        os._exit(1)


def status(pid):
    if statuses[pid] is None:
        ended, code = os.waitpid(pid, os.WNOHANG)
        statuses[pid] = os.waitstatus_to_exitcode(code) if ended else None
    return statuses[pid]


def send(pid, number):
    if status(pid) is None:
        os.kill(pid, number)
        if awaited := {signal.SIGKILL: os.WEXITED, signal.SIGSTOP: os.WEXITED | os.WSTOPPED}.get(number):
            os.waitid(os.P_PID, pid, awaited | os.WNOWAIT)


if __name__ == "__main__":
    moorage.sim.host.SimulatedHypervisor = WitnessedHypervisor
    gc.freeze()
    try:
        for line in sys.stdin:
            verb, *arguments = json.loads(line)
            answer = {"start": start, "status": status, "signal": send}[verb](*arguments)
            print(json.dumps(answer), flush=True)
    finally:
        for child in statuses:
            send(child, signal.SIGKILL)
            status(child)
