"""The study of Arnab et al. (2018): segmenters under attack."""
