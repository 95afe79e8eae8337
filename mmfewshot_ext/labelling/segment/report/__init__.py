"""The page that shows a folder's results."""
