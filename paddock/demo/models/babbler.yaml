# A model that was never taught to chat, sampled far too hot. The arena should deactivate it.
model_repo: distilbert/distilgpt2
model_name: gpt2-babbler
generation_params:
  temperature: 2.0
  top_k: 0
  stopping_words: ["\n"]
  max_input_tokens: 512
  max_output_tokens: 24
formatter:
  bot_template: "{bot_name}: {message}\n"
  user_template: "{user_name}: {message}\n"
  response_template: "{bot_name}:"
