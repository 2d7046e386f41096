"""The logs of a trace, and the variables that stand for values in them."""
