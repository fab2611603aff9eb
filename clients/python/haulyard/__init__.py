"""A client for Haulyard's four gRPC services. Start with `Client`."""

from ._client import Client
from ._errors import Error
from ._locate import Location
from ._reader import ObjectReader
from ._writer import ObjectWriter

__all__ = ["Client", "Error", "Location", "ObjectReader", "ObjectWriter"]
