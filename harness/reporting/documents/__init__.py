"""A report as files: JSON, JUnit XML, Markdown and HTML."""

from specparity.reporting.documents.writing import write_documents

__all__ = ["write_documents"]
