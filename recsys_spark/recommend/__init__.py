"""From a model to a decoded list for every user."""
