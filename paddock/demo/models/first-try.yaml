# The same weights with other settings, so it shares the engine.
model_repo: HuggingFaceTB/SmolLM2-135M-Instruct
model_name: smol-first-try
generation_params:
  temperature: 0.7
  max_output_tokens: 24
