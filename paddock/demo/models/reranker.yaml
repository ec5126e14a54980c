# A sequence-classification model is a reward model: it picks among the house model's replies.
# This one is a search reranker, standing in for a real one.
model_repo: cross-encoder/ms-marco-MiniLM-L6-v2
model_name: reranker-picks
generation_params:
  max_input_tokens: 512
  max_output_tokens: 1
