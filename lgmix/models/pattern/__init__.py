"""Covariance pattern mixtures for several outcomes over time (Anderlucci and Viroli, 2015)."""
