"""Files of votes from elsewhere, read into one Parquet file with fixed columns."""

from paddock.adapters.vote_files.reader import VotesRead, read_votes

__all__ = ["VotesRead", "read_votes"]
