"""Encoders, memory cells and heads, behind one three-function interface."""
