"""The one description of traffic: requests, the rows that they are read from, and the text that fills them."""
