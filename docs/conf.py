"""The site that `make docs` builds from the repository's Markdown. The README is its first page."""

import re

from sphinx.application import Sphinx

import jaxpg

project, release = "jaxpg", jaxpg.__version__
extensions = ["myst_nb"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md", "examples/*.ipynb"]
exclude_patterns = [".*", "site", "runs", "results"]  # not worth searching
myst_heading_anchors = 4

nb_execution_mode, nb_execution_timeout = "force", 300
nb_execution_in_temp = nb_execution_raise_on_error = True

html_theme = "furo"
html_static_path, html_css_files = ["site.css"], ["site.css"]
smartquotes = False  # or a flag's two hyphens would become a dash
html_show_copyright = html_copy_source = False


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """The README's tables of pages are the site's sidebar, each under the heading of its first column."""
    if page == root_doc:
        for caption, rows in re.findall(r"(?m)^\| (\w+) \| Topic \|\n((?:\|.*\n)+)", source[0]):
            entries = [f"{title} <{path}>" for title, path in re.findall(r"(?m)^\| \[(.*?)\]\((.*?)\)", rows)]
            source[0] += "\n".join(["", "```{toctree}", ":hidden:", f":caption: {caption}", *entries, "```"])


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
