"""The accuracy figures of the model cards, measured through the bundles as users run them."""
