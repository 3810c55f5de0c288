"""A reader for each format. Each gives a Listing: what the files say, in our axes."""
