"""The sets of frames that the study reads, with their titles."""

FRAME_SETS = {"synthetic": "synthetic scenes", "camvid": "CamVid", "folder": "Image folder"}
CAMVID_CLASSES = (
    *("Sky", "Building", "Pole", "Road", "Pavement", "Tree"),
    *("SignSymbol", "Fence", "Car", "Pedestrian", "Bicyclist"),
)
