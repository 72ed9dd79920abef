"""The report on segmentation."""
