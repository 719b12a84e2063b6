"""Levels, the table T, the solvers and the model. No text and no calibration here."""
