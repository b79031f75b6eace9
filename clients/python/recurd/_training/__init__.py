"""The loops of fit, evaluate and predict, for any front end that can trace a step."""
