"""What the bundles' train.json files share."""
