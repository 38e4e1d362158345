"""The manual as a site. From the repository's root: sphinx-build -W -c docs . build/site

The whole repository is the source folder, so one relative link works here and on GitHub.
"""

import gpudr

project = "gpudr"
release = gpudr.__version__

root_doc = "docs/index"
include_patterns = ["*.md", "docs/**", "benchmarks/results/*.md", "tests/emulator/README.md"]
exclude_patterns = [".*", "build"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

# Mathematics is written as GitHub reads it: between dollars, or in a fence named "math".
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3

autodoc_default_options = {"members": True, "inherited-members": True}
autodoc_typehints = "none"  # the docstrings give types with their shapes
default_role = "py:obj"  # `name` is a link if it is public, and code otherwise
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False  # names that share a description stay together
napoleon_use_rtype = False
strip_signature_backslash = True  # or fitted attributes lose their last underscore
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_show_copyright = False
html_copy_source = False
smartquotes = False  # quoted choices are Python strings
templates_path = ["templates"]
html_additional_pages = {"index": "redirect.html"}


def shorten_inherited(app, what, name, member, options, lines):
    """scikit-learn's docstrings cite labels that only its own site has. Keep the summary."""
    if what == "method" and member.__module__.startswith("sklearn."):
        lines[lines.index("") :] = ["", "Inherited from scikit-learn.", ""]


def setup(app):
    app.connect("autodoc-process-docstring", shorten_inherited)
