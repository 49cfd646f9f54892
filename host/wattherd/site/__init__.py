"""The site file: a model for each of its tables, and how it is read, checked and edited."""

from wattherd.site.model import Site
from wattherd.site.nodes import Node
from wattherd.site.read import SiteError, parse_site, read_site

__all__ = ["Node", "Site", "SiteError", "parse_site", "read_site"]
