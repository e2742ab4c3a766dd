import ctypes
import subprocess
from pathlib import Path

from isograd import structs

STRUCTS = {
    "ig_tensor": structs.Tensor,
    "ig_context": structs.Context,
    "ig_attention": structs.Attention,
    "ig_attention_grads": structs.AttentionGrads,
    "ig_rows": structs.Rows,
}


def test_every_field_lies_where_the_header_puts_it():
    lines = ['#include "isograd.h"']
    for name, struct in STRUCTS.items():
        lines.append(f'_Static_assert(sizeof({name}) >= {ctypes.sizeof(struct)}, "{name}");')
        for field, kind in struct._fields_:
            place = f"offsetof({name}, {field}) == {getattr(struct, field).offset}"
            size = f"sizeof((({name} *)0)->{field}) == {ctypes.sizeof(kind)}"
            lines.append(f'_Static_assert({place} && {size}, "{name}.{field}");')
    include = Path(__file__).resolve().parents[2] / "include"
    command = ["cc", "-fsyntax-only", "-I", include, "-x", "c", "-"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)
