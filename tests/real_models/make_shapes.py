"""Writes shapes.json from configs.json. Run it with the engine's Python, whose Transformers builds each model empty.

configs.json has the settings of the published configs that bear on size. In a tensor's name, # stands for each of the
numbers that are listed beside its shape.
"""

import json
import re
from pathlib import Path

import torch
import transformers
from transformers.core_model_loading import revert_weight_conversion

HERE = Path(__file__).parent


def shapes_of(values):
    config = transformers.AutoConfig.for_model(**values)
    with torch.device("meta"):
        model = getattr(transformers, values["architectures"][0])(config)
    # In memory, experts are fused. This gives the names and shapes that are saved.
    saved = revert_weight_conversion(model, dict(model.named_parameters()))
    found = {}
    for name, tensor in saved.items():
        numbers = re.findall(r"(?<=\.)\d+(?=\.)", name)
        _, ranges = found.setdefault(re.sub(r"(?<=\.)\d+(?=\.)", "#", name), (tensor.shape, [set() for _ in numbers]))
        for seen, number in zip(ranges, numbers, strict=True):
            seen.add(int(number))
    # A count stands for all numbers below it.
    return {
        name: [shape, *(len(seen) if len(seen) > max(seen) else sorted(seen) for seen in ranges)]
        for name, (shape, ranges) in found.items()
    }


configs = json.loads((HERE / "configs.json").read_text())
lines = (f"{json.dumps(name)}: {json.dumps(shapes_of(values))}" for name, values in configs.items())
(HERE / "shapes.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
