"""Runs a server until it is told to stop or its test run ends, however that ends.

    python keeper.py RUN_LOCK OWN_LOCK USER_ID COMMAND...

A run holds RUN_LOCK for as long as it lives, and a keeper holds OWN_LOCK for as long as its server does.
"""

import fcntl
import os
import signal
import subprocess
import sys
import threading


def keep(run_lock, own_lock, user_id, *command):
    own = os.open(own_lock, os.O_RDWR | os.O_CREAT)
    fcntl.flock(own, fcntl.LOCK_EX)
    run = os.open(run_lock, os.O_RDONLY)
    as_user = {} if int(user_id) == os.geteuid() else {"user": int(user_id), "extra_groups": []}
    server = subprocess.Popen(command, **as_user)
    # PostgreSQL takes its children with it on SIGQUIT, and saves nothing, as in a crash.
    abrupt = signal.SIGQUIT if command[0].endswith("postgres") else signal.SIGKILL

    def stop_with_the_run():
        fcntl.lockf(run, fcntl.LOCK_SH)
        server.send_signal(abrupt)

    signal.signal(signal.SIGTERM, lambda *_: server.send_signal(abrupt))
    threading.Thread(target=stop_with_the_run, daemon=True).start()
    server.wait()


if __name__ == "__main__":
    keep(*sys.argv[1:])
