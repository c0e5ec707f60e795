"""Taking a batch of cases through a bundle."""
