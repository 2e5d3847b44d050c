"""Runs the stock clients' commands, one for each line of JSON on standard input, in the peers' own Python.

Most of a command's time goes on imports. So they are done once, and each command runs in a fork, which
leaves nothing behind for the next.
"""

import json
import os
import sys
import tempfile
import traceback
from importlib import import_module
from importlib.metadata import entry_points

PROGRAMS = {"blazar": "blazarclient.shell", "openstack": "openstackclient.shell"}


def run(main, words, env, out, err):
    os.environ.update(env)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(out.fileno(), 1)
    os.dup2(err.fileno(), 2)
    sys.argv = words
    try:
        return main(words[1:])
    except SystemExit as leaving:
        return leaving.code
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()


def answer(words, env):
    main = import_module(PROGRAMS[words[0]]).main
    if words[0] == "openstack":
        for plugin in entry_points(group="openstack.cli.extension"):
            import_module(plugin.module)
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        if not (child := os.fork()):
            os._exit(bool(run(main, words, env, out, err)))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        out.seek(0)
        err.seek(0)
        return status, out.read(), err.read()


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(answer(*json.loads(line))), flush=True)
