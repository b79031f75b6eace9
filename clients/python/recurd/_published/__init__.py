"""Publishing a traced graph on the daemon, and predicting with it. Neither needs Keras."""
