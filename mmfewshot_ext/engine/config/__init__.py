"""From a config as users write it to one that is checked and ready to run."""
