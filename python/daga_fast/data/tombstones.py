"""What is kept of removed users, so that an older export does not bring them back."""

import hashlib
import secrets
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from .ids import id_key


class LeftOut(NamedTuple):
    """The ids whose rows must not be added."""

    users: set[str]
    groups: set[str]


@dataclass(frozen=True)
class Removed:
    """`name in removed` says whether that user was removed. The ids cannot be listed."""

    # Salted hashes of the ids, by salt. Two models' removals are joined with both salts.
    tombstones: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # Groups that lost a member. Those who remain are not that group when they go out alone.
    reduced_groups: frozenset[int] = frozenset()

    def __bool__(self) -> bool:
        return any(self.tombstones.values())

    def __contains__(self, name: str) -> bool:
        return any(_digest(salt, name) in digests for salt, digests in self.tombstones.items())

    def with_users(self, names: Iterable[str]) -> Self:
        salt = next(iter(self.tombstones), None) or secrets.token_hex(16)
        return self.joined({salt: [_digest(salt, name) for name in names if name not in self]})

    def without_users(self, names: list[str]) -> Self:
        left = {
            salt: digests - {_digest(salt, name) for name in names}
            for salt, digests in self.tombstones.items()
        }
        return replace(self, tombstones=left)

    def joined(self, tombstones: Mapping[str, Iterable[str]]) -> Self:
        both = dict(self.tombstones)
        for salt, digests in tombstones.items():
            both[salt] = both.get(salt, frozenset()).union(digests)
        return replace(self, tombstones=both)

    def with_reduced_groups(self, groups: Iterable[int]) -> Self:
        return replace(self, reduced_groups=self.reduced_groups.union(groups))

    def left_out(
        self,
        *,
        users: Iterable[str],
        memberships: Iterable[tuple[str, str]],
        known_groups: Container[str],
    ) -> LeftOut:
        """For rows that are to be added, with these users and (group, user) pairs.

        A group that lists a removed user and is not known may be one whose id was erased with
        them, and whose visits are already counted.
        """
        memberships = list(memberships)
        named = {*users, *(user for _, user in memberships)}
        gone = {user for user in named if user in self}
        groups = {group for group, user in memberships if user in gone}
        return LeftOut(gone, {group for group in groups if group not in known_groups})


def _digest(salt: str, name: str) -> str:
    spelled = id_key(name).encode(errors="surrogatepass")
    return hashlib.blake2b(spelled, key=bytes.fromhex(salt), digest_size=16).hexdigest()
