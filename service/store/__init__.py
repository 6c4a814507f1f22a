"""The durable home of models. docs/store.md specifies the format."""

from service.store.folder import is_disk_full
from service.store.history import History
from service.store.records import Content, Port, Signature, Version, digest_of
from service.store.store import Store
from service.store.upload import Upload, hash_file

__all__ = [
    "Content",
    "History",
    "Port",
    "Signature",
    "Store",
    "Upload",
    "Version",
    "digest_of",
    "hash_file",
    "is_disk_full",
]
