"""Judges models in worker processes, so that one model's crash, hang or appetite ends only it."""

import multiprocessing
import os
import time
import warnings
from multiprocessing.connection import wait
from pathlib import Path

MOST_BYTES = 6 << 30  # that one model may add to its process


def serve(pipe, device, workers):
    os.environ["HF_HUB_OFFLINE"] = "1"  # some default configs name a backbone on the Hub
    import torch
    import transformers

    from .judge import is_usable, judge, watch

    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    if device != "cpu":
        torch.cuda.set_per_process_memory_fraction(0.8 / workers, torch.device(device).index)
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    warnings.simplefilter("ignore")
    seen = watch()
    while is_usable(device):
        pipe.send("ready")
        pipe.send(judge(*pipe.recv(), device, seen, lambda: pipe.send("isograd")))


class Worker:
    def __init__(self, target, *arguments):
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=target, args=(theirs, *arguments), daemon=True)
        self.process.start()
        theirs.close()
        self.job, self.has_served = None, False

    def resident_bytes(self):
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def give(self, job):
        self.job, self.has_served, self.on_isograd = job, True, False
        self.since, self.bytes_before = time.monotonic(), self.resident_bytes()
        self.pipe.send(job)

    def receive(self, seconds):
        """The next message, or None. It raises if the process has died or has to."""
        if self.pipe.poll():
            return self.pipe.recv()
        if self.job and time.monotonic() - self.since > seconds:
            raise TimeoutError(f"no result in {seconds} s")
        if self.job and self.resident_bytes() - self.bytes_before > MOST_BYTES:
            raise MemoryError("too much memory")
        return None

    def stop(self):
        self.process.kill()
        self.process.join()


def run(jobs, device, count, seconds, target=serve):
    """Yield each job with its verdicts, as they come."""
    waiting = list(reversed(jobs))
    workers = [Worker(target, device, count) for _ in range(min(count, len(jobs)))]
    while workers:
        wait([worker.pipe for worker in workers], timeout=0.2)
        for worker in list(workers):
            try:
                message = worker.receive(seconds)
            except (EOFError, OSError, MemoryError) as error:
                worker.stop()
                if not worker.has_served:
                    raise RuntimeError("a worker could not start") from error
                workers.remove(worker)
                workers += [Worker(target, device, count)] if waiting else []
                if worker.job:
                    verdict = "crash" if worker.on_isograd else "eager fails"
                    yield worker.job, {"load": (verdict, str(error) or "the process died")}
                continue
            if message == "ready" and waiting:
                worker.give(waiting.pop())
            elif message == "ready":
                worker.stop()
                workers.remove(worker)
            elif message == "isograd":
                worker.on_isograd = True
            elif message is not None:
                yield worker.job, message
                worker.job = None
