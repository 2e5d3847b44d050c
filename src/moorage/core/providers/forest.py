"""Every provider, in trees. A change makes a new forest that shares all untouched trees with the old one."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from moorage.core.providers.model import SHARES, Consumer, Provider


@dataclass(frozen=True, eq=False)
class Tree:
    """Compared by identity, so that what is worked out about one can be kept for as long as it lives."""

    providers: tuple[Provider, ...]
    """The root comes first."""

    @property
    def root(self) -> Provider:
        return self.providers[0]

    @cached_property
    def holders(self) -> Mapping[str, Consumer]:
        return self.root.origin.holders if self.root.origin else {}

    @cached_property
    def aggregates(self) -> frozenset[str]:
        return frozenset().union(*(provider.aggregates for provider in self.providers))

    @cached_property
    def traits(self) -> frozenset[str]:
        return frozenset().union(*(provider.traits for provider in self.providers))

    @cached_property
    def classes(self) -> frozenset[str]:
        return frozenset().union(*(provider.stocks for provider in self.providers))

    @cached_property
    def sharing(self) -> tuple[Provider, ...]:
        return tuple(provider for provider in self.providers if SHARES in provider.traits)

    @cached_property
    def rooms(self) -> Mapping[str, list[int]]:
        """By class, the room of each provider that stocks it."""
        return {name: [p.room[name] for p in self.providers if name in p.stocks] for name in self.classes}

    @cached_property
    def shape(self) -> str:
        """All but `rooms` that a query can tell. It is text because text remembers its hash."""
        place = {provider.uuid: index for index, provider in enumerate(self.providers)}
        return repr(
            [
                (
                    place.get(provider.parent or ""),
                    sorted((name, s.min_unit, s.step_size) for name, s in provider.stocks.items()),
                    sorted(provider.traits),
                    sorted(provider.aggregates),
                )
                for provider in self.providers
            ]
        )


@dataclass(frozen=True, eq=False)
class Forest:
    trees: dict[str, Tree] = field(default_factory=dict)
    """By the UUID of the root."""
    providers: dict[str, Provider] = field(default_factory=dict)
    root_of: dict[str, str] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    orphans: frozenset[str] = frozenset()
    """Their parent was a host or card that is gone. They are roots until it comes back."""

    def tree_of(self, uuid: str) -> Tree:
        return self.trees[self.root_of[uuid]]

    def parent_of(self, provider: Provider) -> str | None:
        return None if provider.uuid in self.orphans else provider.parent

    def lineage(self, uuid: str) -> Iterator[str]:
        """The provider, then its ancestors."""
        current: str | None = uuid
        while current:
            yield current
            current = self.parent_of(self.providers[current])

    def with_providers(self, changed: Mapping[str, Provider | None]) -> "Forest":
        """None removes a provider."""
        if not changed:
            return self
        near = (*changed, *(provider.parent for provider in changed.values() if provider), *self.orphans)
        felled = {self.root_of[uuid]: None for uuid in near if uuid in self.root_of}
        before = {provider.uuid: provider for root in felled for provider in self.trees[root].providers}
        after = {uuid: provider for uuid, provider in {**before, **changed}.items() if provider}
        grown = {tree.root.uuid: tree for tree in _grow(after)}

        trees, providers = self.trees | grown, self.providers | after
        root_of = self.root_of | {p.uuid: root for root, tree in grown.items() for p in tree.providers}
        names = self.names | {provider.name: uuid for uuid, provider in after.items()}
        for root in felled.keys() - grown.keys():
            del trees[root]
        for uuid, old in before.items():
            if uuid not in after:
                del providers[uuid], root_of[uuid]
            if names.get(old.name) == uuid and (uuid not in after or after[uuid].name != old.name):
                del names[old.name]
        orphans = frozenset(root for root, tree in grown.items() if tree.root.parent)
        return Forest(trees, providers, root_of, names, orphans)


def _grow(providers: Mapping[str, Provider]) -> Iterator[Tree]:
    children: dict[str | None, list[Provider]] = defaultdict(list)
    for provider in providers.values():
        children[provider.parent if provider.parent in providers else None].append(provider)
    for root in children[None]:
        members = [root]
        for member in members:
            members += children.get(member.uuid, ())
        yield Tree(tuple(members))
