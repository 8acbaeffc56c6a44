"""Files of arrays: --load, --dump, checkpoints, and safe writing."""
