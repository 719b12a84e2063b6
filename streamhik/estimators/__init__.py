"""The scikit-learn faces: validation and attributes, no mathematics."""
