"""The rules of the arena, where the model that people prefer leads."""
