"""`paddock compare` and `paddock serve`: any two engines before the judge, with no campaign."""
