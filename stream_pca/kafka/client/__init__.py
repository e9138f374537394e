"""Connections, security and admin requests. Independent of PCA."""
