"""Names for GTSRB's classes, which the data set only numbers."""

SIGNS = (
    *("speed_20", "speed_30", "speed_50", "speed_60", "speed_70", "speed_80", "end_speed_80", "speed_100"),
    *("speed_120", "no_passing", "no_passing_trucks", "priority_at_crossing", "priority_road", "yield", "stop"),
    *("no_vehicles", "no_trucks", "no_entry", "caution", "curve_left", "curve_right", "double_curve", "bumpy_road"),
    *("slippery_road", "road_narrows", "road_work", "traffic_signals", "pedestrians", "children", "bicycles", "ice"),
    *("wild_animals", "end_of_limits", "turn_right", "turn_left", "ahead_only", "ahead_or_right", "ahead_or_left"),
    *("keep_right", "keep_left", "roundabout", "end_no_passing", "end_no_passing_trucks"),
)
"""In the order of the class numbers."""
