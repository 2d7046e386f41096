"""One engine behind every check: a subject runs, and is judged, blamed, shrunk and reproduced."""
