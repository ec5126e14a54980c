"""The arena: models, their replies, battles and ratings."""
