"""Sphinx configuration: sphinx-build docs docs/_build"""

import sphinx_autosummary_accessors

import xfda

project = "xfda"
release = xfda.__version__
copyright = "The xfda developers"

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_autosummary_accessors",
]
templates_path = [sphinx_autosummary_accessors.templates_path]
exclude_patterns = ["_build"]
myst_heading_anchors = 3
autodoc_typehints = "none"
default_role = "code"
napoleon_use_rtype = False

html_theme = "pydata_sphinx_theme"
html_title = "xfda"
