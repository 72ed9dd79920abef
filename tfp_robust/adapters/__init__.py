"""Any model as a predictor: one file for each kind of model, the probing, and the guard."""
