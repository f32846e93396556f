"""Sphinx configuration."""

import splinehal

project = "splinehal"
release = splinehal.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4

default_role = "code"
autodoc_class_signature = "separated"
autodoc_typehints = "none"
napoleon_use_ivar = True
autodoc_default_options = {"exclude-members": "__init__, __new__"}


def skip_routing_method(app, what, name, obj, skip, options):
    """Skip scikit-learn's metadata routing methods, whose docstrings link to its manual."""
    return name.endswith(("_request", "_routing")) or None


def setup(app):
    app.connect("autodoc-skip-member", skip_routing_method)
