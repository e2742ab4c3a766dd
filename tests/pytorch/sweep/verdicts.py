"""The sweep's judge, for a test of one model."""

import torch
import transformers
from isograd.transformers_attention import attention_forward

from .judge import judge, watch


def assert_verdicts(class_name, device, **expected):
    """Scenarios go by their names, with underscores. Returns the details, by scenario."""
    try:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            verdicts = judge(None, class_name, device, watch(), lambda: None)
    finally:
        transformers.AttentionInterface.register("isograd", attention_forward)
    verdicts = {name.replace("-", "_"): verdict for name, verdict in verdicts.items()}
    assert {name: verdicts.get(name, [None])[0] for name in expected} == expected, verdicts
    return {name: detail for name, (_, detail) in verdicts.items()}
