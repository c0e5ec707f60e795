"""Files of any modality: NIfTI, NRRD, MetaImage, DICOM and datalists."""
