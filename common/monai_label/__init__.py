"""Setting up a MONAI Label server that serves our segmenting bundles."""
