"""The partition sets, and the pool of steps that use the device."""

import dagster as dg

patches = dg.DynamicPartitionsDefinition(name="patches")
rounds = dg.DynamicPartitionsDefinition(name="rounds")
models = dg.DynamicPartitionsDefinition(name="models")

ACCELERATOR = "accelerator"
