"""The rows of the top-k benchmark."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Row:
    """Top-k attention in bf16 on one KV head, whose first `dv` columns are V."""

    model: str
    h: int
    d: int
    slots: int
    s: int = 8192
    dv: int = 512
    ids: str = "random"  # or indexer, or repeated
    b: int = 1
    q: int = 0  # a sequence's queries when it decodes
    page: int = 0

    def __str__(self) -> str:
        return f"{self.model} s={self.s}" + (f" b={self.b} q={self.q}" if self.q else "")

    def flops_per_slot(self, *, backward: bool) -> int:
        return 2 * self.h * (3 * self.d + 2 * self.dv if backward else self.d + self.dv)


FLASH = Row("DeepSeek-V4-Flash", h=64, d=512, slots=640)
PRO = Row("DeepSeek-V4-Pro", h=128, d=512, slots=1152)
GLM = Row("GLM-5.3", h=64, d=576, slots=2048)
MODELS = (FLASH, PRO, GLM)
TRAINING = [replace(model, s=s) for model in MODELS for s in (8192, 32768)]
DECODING = [(GLM, 1, 1), (GLM, 16, 1), (GLM, 128, 1), (FLASH, 128, 1), (PRO, 64, 2)]
SETS = {
    "random": TRAINING,
    "indexer": [replace(row, ids="indexer") for row in TRAINING],
    "repeated": [replace(FLASH, ids="repeated")],
    "weights": list(MODELS),
    "decode": [replace(model, s=32768, b=b, q=q, page=64) for model, b, q in DECODING],
}
