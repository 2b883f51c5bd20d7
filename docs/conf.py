"""Build the site with ``python -m sphinx -W docs SITE``."""

from typing import Any

import sk_nrsde

project = html_title = "sk_nrsde"
release = sk_nrsde.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
myst_heading_anchors = 3

default_role = "code"
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "inherited-members": True}
napoleon_use_ivar = True
napoleon_use_param = napoleon_use_rtype = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples/gallery",
    "gallery_dirs": "gallery",
    "within_subsection_order": "FileNameSortKey",
    "abort_on_example_error": True,
    "download_all_examples": False,
    "write_computation_times": False,
    "capture_repr": (),
}

html_theme = "pydata_sphinx_theme"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_show_copyright = html_show_sourcelink = False
html_sidebars = {"index": [], "getting-started": []}
html_theme_options = {"navbar_align": "left", "secondary_sidebar_items": ["page-toc"]}


PLUMBING = ("check_is_fitted", "extra_repr", "get_test_params", "inverse_transform", "reset")


def skip_foreign(app: Any, what: str, name: str, member: Any, skip: bool, options: Any) -> bool:
    """Parameters are in the class's docstring, and foreign methods in their own docs."""
    is_ours = (getattr(member, "__module__", None) or "").startswith("sk_nrsde")
    return (
        skip or name in PLUMBING or not (is_ours and callable(member)) or name.endswith("_request")
    )


def setup(app: Any) -> None:
    app.connect("autodoc-skip-member", skip_foreign)
