"""A worker for the sweep that does as its job says. It is apart so that it starts at once."""

import os
import time


def unruly(pipe, *_):
    while True:
        pipe.send("ready")
        job = pipe.recv()
        if job != "dies under eager":
            pipe.send("isograd")
        if job == "hangs":
            time.sleep(600)
        if job != "works":
            os._exit(1)
        pipe.send({"load": ("match", "")})
