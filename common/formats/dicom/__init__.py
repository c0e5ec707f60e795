"""Parsing DICOM. Only `stack` may be imported where pydicom 3 is missing, as under MONAI Label."""
