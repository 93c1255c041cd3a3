"""The `ferro-learn` command. Its modules import little, so that `--help` is quick."""
