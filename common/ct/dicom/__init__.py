"""Grouping CT slices into scans, and writing derived series and SEGs. These modules need pydicom 3."""
