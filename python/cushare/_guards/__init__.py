"""Keeps programs from changing borrowed memory, and from using it once it is given back."""
