"""scikit-learn estimators. Importing their modules imports scikit-learn, which is optional."""
