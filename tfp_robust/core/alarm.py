"""The one rule for an alarm's threshold."""

import numpy as np

FALSE_ALARMS = 0.05


def threshold(harmless: np.ndarray, false_alarms: float = FALSE_ALARMS) -> float:
    """The score above which an alarm rings on the share `false_alarms` of these `harmless` scores, `[n]`."""
    return float(np.quantile(harmless, 1 - false_alarms))
