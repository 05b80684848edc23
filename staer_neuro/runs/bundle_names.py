"""Public names from `staer_export`. lazy_loader looks only inside this package."""

from staer_export import BundleError, ExportError, open_bundle

__all__ = ["BundleError", "ExportError", "open_bundle"]
