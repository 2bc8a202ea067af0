"""Sphinx's settings. `./run docs` builds the site."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "python"))

project = "tenter"
extensions = ["breathe", "myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "literal"

html_theme = "furo"
html_title = "tenter"
html_show_copyright = False
python_maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"

breathe_default_project = "tenter"
breathe_domain_by_extension = {"h": "cpp"}
breathe_show_include = False
# Each header's page declares its namespaces again.
suppress_warnings = ["duplicate_declaration.cpp"]

# The docstrings need no build.
autodoc_mock_imports = ["tenter._build", "tenter._core", "tenter._torch_version"]
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
