"""Parsing DICOM. Only `stack` and `facts` may be imported where pydicom 3 is missing, as under MONAI Label."""
