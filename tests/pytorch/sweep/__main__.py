"""The sweep's command line. It exits with 1 if any model fails."""

import argparse
import json
import random
import re
import sys
import time
from collections import Counter
from pathlib import Path

from . import workers

# transformers' auto classes, as in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.
HEADS = (
    "CAUSAL_LM",
    "SEQ_TO_SEQ_CAUSAL_LM",
    "MASKED_LM",
    "SEQUENCE_CLASSIFICATION",
    "IMAGE_TEXT_TO_TEXT",
    "IMAGE_CLASSIFICATION",
    "OBJECT_DETECTION",
    "SPEECH_SEQ_2_SEQ",
    "CTC",
)
FAILURES = ("wrong", "foreign error", "silent", "crash")
# A model counts under the first of these that any of its scenarios got.
RANKS = (*FAILURES, "match", "warned", "refused", "eager fails", "not built")


def all_models():
    """Pairs of a model type and a class name. A class comes once."""
    from transformers.models.auto import modeling_auto

    tables = ["MODEL_MAPPING_NAMES", *(f"MODEL_FOR_{head}_MAPPING_NAMES" for head in HEADS)]
    types = {}
    for table in tables:
        for model_type, names in getattr(modeling_auto, table).items():
            for name in [names] if isinstance(names, str) else names:
                types.setdefault(name, model_type)
    return sorted((model_type, name) for name, model_type in types.items())


def rank_of(verdicts):
    got = {verdict for verdict, _ in verdicts.values()}
    rank = next(rank for rank in RANKS if rank in got)
    if rank == "match" and any("SDPA" in detail for _, detail in verdicts.values()):
        return "eager fails"
    refused = {name for name, (verdict, _) in verdicts.items() if verdict == "refused"}
    if rank != "match" or not refused:
        return rank
    return "match, packing refused" if all("packed" in n for n in refused) else "partly refused"


def parse_arguments():
    parser = argparse.ArgumentParser(prog="sweep", description=sys.modules[__package__].__doc__)
    parser.add_argument("--device", default="cpu", help="cpu, or a CUDA device")
    parser.add_argument("--workers", type=int, default=1, help="processes")
    parser.add_argument("--only", default="", help="a pattern of model types or class names")
    parser.add_argument("--sample", type=int, help="how many of the models to draw")
    parser.add_argument("--seed", type=int, default=0, help="of the draw")
    parser.add_argument("--timeout", type=float, default=180, help="seconds for one model")
    parser.add_argument("--report", type=Path, help="a JSON file for every verdict")
    return parser.parse_args()


def main():
    options, start = parse_arguments(), time.monotonic()
    jobs = [job for job in all_models() if any(re.search(options.only, name) for name in job)]
    if options.sample is not None:
        jobs = sorted(random.Random(options.seed).sample(jobs, min(options.sample, len(jobs))))
    report = {}
    for (_, name), verdicts in workers.run(jobs, options.device, options.workers, options.timeout):
        report[name] = {"rank": rank_of(verdicts), "scenarios": verdicts}
        print(f"{name}: {report[name]['rank']}", flush=True)
        for scenario, (verdict, detail) in verdicts.items():
            if verdict in FAILURES:
                print(f"  {scenario}: {verdict}: {detail}", flush=True)
    if options.report:
        options.report.write_text(json.dumps(report, indent=1))

    ranks = Counter(model["rank"] for model in report.values())
    runs = Counter(got[0] for model in report.values() for got in model["scenarios"].values())
    print(f"\n{len(report)} models and heads in {time.monotonic() - start:.0f} s")
    for title, counts in (("models", ranks), ("scenarios", runs)):
        print(f"{title}:", "; ".join(f"{count} {name}" for name, count in counts.most_common()))
    if failed := sorted(name for name, model in report.items() if model["rank"] in FAILURES):
        sys.exit(f"failed: {' '.join(failed)}")
    if not runs.keys() & {"match", "warned", "refused"}:
        sys.exit("no model was compared")


if __name__ == "__main__":
    main()
