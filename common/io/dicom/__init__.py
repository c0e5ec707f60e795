"""DICOM in and out. Grouping and geometry are ours; parsing and decoding are pydicom's."""
