# A model's submission, with each field at its default. One that is commented out has none.
# Only model_repo is required.

# A hub name. The operator may give a folder, starting with /, ./, ../ or ~.
model_repo: HuggingFaceTB/SmolLM2-135M-Instruct
# model_name: my-bot            # without it, the id
revision: main                  # a branch, tag or commit
# quantization: w4a16
reward_model: default           # the arena's own, or a repo
# url: https://llm.example.org/v1   # the operator's hosted yardstick. model_repo is then the server's name for it
# key_env: YARDSTICK_KEY        # set it wherever Paddock runs

generation_params:
  temperature: 1                # 0 to 2. At 0, best_of must be 1
  top_p: 1
  min_p: 0
  top_k: 40                     # 0 or -1 for all tokens
  presence_penalty: 0           # -2 to 2
  frequency_penalty: 0
  stopping_words: []            # up to 16
  max_input_tokens: 1024        # lowered to what the model's context leaves for it
  best_of: 1                    # up to 32
  max_output_tokens: 64         # up to 4096, and half of the model's context

# Without a formatter, the model's chat template is used. If you give any template, or it has none, these are the
# defaults. Each may use {bot_name} and {user_name}, and {{ is a brace. One may start with <s> or end with [SEP], and
# the tokenizer then adds no second one.
# formatter:
#   memory_template: "{memory}\n"
#   prompt_template: "{prompt}\n"
#   bot_template: "{bot_name}: {message}\n"
#   user_template: "{user_name}: {message}\n"
#   response_template: "{bot_name}:"
#   truncate_by_message: true   # false also cuts within the oldest message that is kept
