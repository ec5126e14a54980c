"""The rules of `paddock bench`: what it sends, how it reads a reply, and what it reports."""
