"""What a model's log adds up to."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from service.errors import NotFoundError, quote
from service.store.records import Alias, Deletion, Promotion, Record, Version

DEFAULT_ALIAS = "default"


@dataclass
class History:
    """The state of one id after `length` records. Never changed once shared between threads."""

    id: str
    length: int = 0
    last_number: int = 0  # of deleted versions too, so that none is reused
    versions: dict[int, Version] = field(default_factory=dict)  # oldest first
    aliases: dict[str, int] = field(default_factory=dict)
    digests_ever_held: set[str] = field(default_factory=set)
    numbers_ever_held: dict[int, str] = field(default_factory=dict)  # with their digests

    def after(self, records: Iterable[Record]) -> "History":
        history = replace(
            self,
            versions=dict(self.versions),
            aliases=dict(self.aliases),
            digests_ever_held=set(self.digests_ever_held),
            numbers_ever_held=dict(self.numbers_ever_held),
        )
        for record in records:
            history._apply(record)
        return history

    def _apply(self, record: Record) -> None:
        self.id = record.id
        self.length += 1
        match record:
            case Version(version=number):
                self.versions[number] = record
                self.last_number = max(self.last_number, number)
                self.digests_ever_held.add(record.digest)
                self.numbers_ever_held[number] = record.digest
            case Promotion(version=number):
                self.versions[number] = self.versions[number].model_copy(update={"promoted": True})
            case Alias(name=name, version=int(number)):
                self.aliases[name] = number
            case Alias(name=name):
                del self.aliases[name]
            case Deletion(version=int(number)):
                del self.versions[number]
            case Deletion():
                self.versions.clear()
                self.aliases.clear()

    @property
    def newest(self) -> Version | None:
        return next(reversed(self.versions.values()), None)

    @property
    def served(self) -> Version | None:
        """The version that answers for the bare id."""
        if DEFAULT_ALIAS in self.aliases:
            return self.versions[self.aliases[DEFAULT_ALIAS]]
        return next((each for each in reversed(self.versions.values()) if each.promoted), None)

    @property
    def shown(self) -> Version:
        """The version that describes the bare id, even while all of them are staged."""
        version = self.served or self.newest
        if version is None:
            raise NotFoundError(f"there is no model {quote(self.id)}")
        return version

    def successions(self, earlier: "History") -> list[tuple[Version, Version]]:
        """What the bare id and each alias meant `earlier` and mean now, if both still exist."""
        pairs = [(earlier.served, self.served)] + [
            (earlier.versions[earlier.aliases[name]], self.versions[self.aliases[name]])
            for name in earlier.aliases.keys() & self.aliases.keys()
        ]
        return [(old, new) for old, new in pairs if old and new and old.version in self.versions]

    def resolve(self, reference: str | None) -> Version:
        """The version with this number or alias; for None, the one that the bare id serves."""
        shown = self.shown
        if reference is None or reference == DEFAULT_ALIAS:
            if self.served is None:
                raise NotFoundError(
                    f"model {self.id!r} has only staged versions: ask for version {shown.version}, "
                    f"or point the alias {DEFAULT_ALIAS!r} at it"
                )
            return shown
        for number, version in self.versions.items():
            if reference == str(number) or self.aliases.get(reference) == number:
                return version
        raise NotFoundError(
            f"model {self.id!r} has no version or alias {quote(reference)}; "
            f"it has {quote([*self.versions, *self.aliases])}"
        )
