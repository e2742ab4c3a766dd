"""The trainer's checkpoint, through the format's own library and docs/trainer.md alone."""

from pathlib import Path

from safetensors import safe_open

STORED = Path(__file__).resolve().parents[1] / "train" / "version_1.safetensors"


def fnv(data):
    value = 0xCBF29CE484222325
    for byte in data:
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value


def test_safetensors_reads_a_checkpoint_as_the_manual_defines_it():
    parts = ["qkv", "attention_out", "mlp_up", "mlp_down"]
    names = ["embedding", *[f"layers.{i}.{p}" for i in (0, 1) for p in parts], "output", "sinks"]
    keys = [f"{g}.{name}" for g in ("model", "adam_mean", "adam_variance") for name in names]
    with safe_open(STORED, "np") as file:
        assert sorted(file.keys()) == sorted(keys)
        assert file.get_tensor("model.layers.1.mlp_down").shape == (4, 16)
        data = b"".join(file.get_tensor(key).tobytes() for key in keys)
        metadata = file.metadata()
    assert fnv(data) == int(metadata["tensor_hash"], 16)
    checksum = int(metadata.pop("checksum"), 16)
    assert sum(fnv(f"{k}\0{v}".encode()) for k, v in metadata.items()) % 2**64 == checksum
