"""What the site needs beyond docs/: the repository's other pages, and the API reference.

The pages link to each other by their paths in the repository, so that they also read well there.
"""

import importlib
import inspect
import pkgutil
import posixpath
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
API_MODULES = ("demur", "demur.nn", "demur.plots")
EXAMPLES = [f"examples/{path.name}" for path in sorted(ROOT.glob("examples/*.py"))]

# Path in the repository -> path in the site, for the files outside docs/.
OUTSIDE_PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
    "LICENSE": "licence.md",
    **{example: example.removesuffix(".py") + ".md" for example in EXAMPLES},
}
SOURCES = {page: source for source, page in OUTSIDE_PAGES.items()}

RELATIVE_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")
TABLE_ROW = re.compile(r"^\|.*", re.MULTILINE)
INLINE_CODE = re.compile(r"`[^`]*`")


def on_files(files, config):
    for source, page in OUTSIDE_PAGES.items():
        files.append(File.generated(config, page, content=as_markdown(source)))
    for module in API_MODULES:
        files.append(File.generated(config, f"api/{module}.md", content=api_page(module)))
    return files


def on_page_markdown(markdown, page, **_):
    markdown = RELATIVE_LINK.sub(lambda link: site_link(link[0], page.file.src_uri), markdown)
    return TABLE_ROW.sub(lambda row: unescape_pipes(row[0]), markdown)


def as_markdown(source):
    text = (ROOT / source).read_text(encoding="utf-8")
    if source.endswith(".md"):
        return text
    language = "python" if source.endswith(".py") else "text"
    return f"# `{source}`\n\n````{language}\n{text}````\n"


def api_page(module_name):
    module = importlib.import_module(module_name)
    names = getattr(module, "__all__", dir(module))
    parts = [f"# `{module_name}`", inspect.getdoc(module)]
    for name in sorted(names):
        if not name.startswith("_") and not inspect.ismodule(getattr(module, name)):
            parts.append(f"::: {module_name}.{name}")
    return "\n\n".join(parts)


def site_link(link, page):
    """Turn a link that works in the repository into one that works from `page` in the site."""
    source = SOURCES.get(page, f"docs/{page}")
    target = posixpath.normpath(posixpath.join(posixpath.dirname(source), link))
    if target in OUTSIDE_PAGES:
        site_path = OUTSIDE_PAGES[target]
    else:
        site_path = posixpath.relpath(target, "docs")
    return posixpath.relpath(site_path, posixpath.dirname(page) or ".")


def unescape_pipes(row):
    """GitHub needs a backslash before a pipe in a table's code, and MkDocs would print it."""
    return INLINE_CODE.sub(lambda code: code[0].replace(r"\|", "|"), row)


class ComputedDocstrings(griffe.Extension):
    """Import the classes that assign to `__doc__`, since their source does not show the text."""

    def on_class_members(self, *, cls, agent, **_):
        if "__doc__" in cls.members:
            cls.docstring = griffe.Docstring(
                pkgutil.resolve_name(cls.path).__doc__,
                parent=cls,
                parser=agent.docstring_parser,
                parser_options=agent.docstring_options,
            )
