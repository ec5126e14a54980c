"""The partition sets, and the pool of steps that use the device."""

import dagster as dg

patches = dg.DynamicPartitionsDefinition(name="patches")
rounds = dg.DynamicPartitionsDefinition(name="rounds")
campaigns = dg.DynamicPartitionsDefinition(name="campaigns")
comparisons = dg.DynamicPartitionsDefinition(name="comparisons")
subnets = dg.DynamicPartitionsDefinition(name="subnets")
models = dg.DynamicPartitionsDefinition(name="models")
imported_competitors = dg.DynamicPartitionsDefinition(name="imported_competitors")
arenas = dg.DynamicPartitionsDefinition(name="arenas")

# For tables that both tracks fill. A key is the name of the partition's folder, such as `demo` or `arena.demo`.
campaigns_and_arenas = dg.DynamicPartitionsDefinition(name="campaigns_and_arenas")
rounds_and_models = dg.DynamicPartitionsDefinition(name="rounds_and_models")

ACCELERATOR = "accelerator"
