model_repo: HuggingFaceTB/SmolLM2-135M-Instruct
model_name: smol-best-of-4
generation_params:
  temperature: 0.7
  best_of: 4
  max_output_tokens: 24
