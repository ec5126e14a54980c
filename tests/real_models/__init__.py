"""Large models with their real configs and tensor shapes. Their files are sparse, so they take no disk."""

import json
import math
import os
from itertools import product
from pathlib import Path

from tokenizers import Tokenizer, models

HERE = Path(__file__).parent


def save(name, parent):
    (folder := parent / name).mkdir()
    (folder / "config.json").write_text(json.dumps(json.loads((HERE / "configs.json").read_text())[name]))
    Tokenizer(models.WordLevel({"a": 0}, unk_token="a")).save(str(folder / "tokenizer.json"))
    header, end = {}, 0
    for pattern, (shape, *ranges) in json.loads((HERE / "shapes.json").read_text())[name].items():
        for numbers in product(*(range(each) if isinstance(each, int) else each for each in ranges)):
            start, end = end, end + 2 * math.prod(shape)
            header[pattern.replace("#", "%d") % numbers] = {
                "dtype": "BF16",
                "shape": shape,
                "data_offsets": [start, end],
            }
    text = json.dumps(header).encode()
    (file := folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(file, 8 + len(text) + end)
    return folder
