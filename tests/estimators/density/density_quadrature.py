"""A quadrature rule over the axis of a fitted density, independent of the library's own rule."""

import numpy as np


def build_quadrature(model, axis_index=0, n_nodes=20, n_subcells=3):
    """Return nodes and weights: Gauss-Legendre in each subcell, and Gauss-Laguerre in the tails."""
    axis = model.model_.axes[axis_index]
    edges = np.unique(np.linspace(axis.edges[:-1], axis.edges[1:], n_subcells + 1))
    half_widths = np.diff(edges)[:, None] / 2
    legendre_nodes, legendre_weights = np.polynomial.legendre.leggauss(n_nodes)
    nodes = [(edges[:-1, None] + half_widths * (legendre_nodes + 1)).ravel()]
    weights = [(half_widths * legendre_weights).ravel()]
    laguerre_nodes, laguerre_weights = np.polynomial.laguerre.laggauss(3)
    for sign, edge, tail_length in zip((-1, 1), edges[[0, -1]], axis.tails, strict=True):
        nodes.append(edge + sign * tail_length * laguerre_nodes)
        weights.append(tail_length * laguerre_weights * np.exp(laguerre_nodes))
    return np.concatenate(nodes), np.concatenate(weights)


def build_conditional_quadrature(model, row):
    """Return nodes and weights in the units of the outcome, whose bound, if scaled, must be 0."""
    nodes, weights = build_quadrature(model)
    details = model.model_.details
    location, log_scale = (
        0 if submodel is None else submodel.compute_eta(submodel.schema.encode(row))[0]
        for submodel in (details.location_model, details.scale_model)
    )
    return location + np.exp(log_scale) * nodes, np.exp(log_scale) * weights
