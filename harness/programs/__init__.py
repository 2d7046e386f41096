"""Programs and data to check with: drafts and their edits, the search, and random ones."""
