"""List what scheduling depends on from a live cluster."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from queue import Empty, SimpleQueue
from urllib.parse import quote

from gpuscope.core.errors import InputError, Note
from gpuscope.core.facts import Listed
from gpuscope.core.objects import Obj, dig
from gpuscope.core.wording import listed
from gpuscope.inputs.documents import DataDocument, DiscoveryDocument, ObjectsDocument, Piece
from gpuscope.inputs.dumps.json_dump import read_page
from gpuscope.inputs.kinds import ApiKind
from gpuscope.inputs.live.kube_api import PARALLEL_REQUESTS, Api, Coming, Connection, RequestError
from gpuscope.inputs.live.kube_kinds import matters_elsewhere, readable

__all__ = ["Connection", "read_cluster"]

#: Told a resource's name and how many of its objects have arrived, on the caller's thread.
Progress = Callable[[str, int], None]
_MOST_RESTARTS = 3


@dataclass
class _Listing:
    kind: ApiKind
    objects: list[Obj] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    time: datetime | None = None
    #: Set once every object, of the cluster or of one namespace, has arrived.
    claim: Listed | None = None
    is_served: bool = True
    refused_elsewhere: bool = False
    error: RequestError | None = None


def read_cluster(
    connection: Connection, kinds: Iterable[ApiKind], progress: Progress | None = None
) -> Iterator[Piece]:
    """A document for each kind. One that cannot be read stays unknown, with a note."""
    api = Api(connection)
    try:
        reader = _Reader(api, connection)
        version = reader.greet()
        listings = reader.list_all(readable(kinds), progress)
    finally:
        api.close()
    notes = list(_access_notes(listings, reader))
    if not any(listing.objects or (listing.claim and listing.is_served) for listing in listings):
        raise InputError(f"Context {api.context} may not list anything that scheduling depends on.", notes)
    yield Note(f"Read context {api.context} at {api.server}.")
    yield from notes
    if version:
        yield DataDocument(reader.source, 1, {"serverVersion": version})
    yield DiscoveryDocument(reader.source, 1, reader.served(), api.own_namespace)
    # Where two groups have a Queue, the absence of one must not vouch for the other.
    unsure = {each.kind.kind for each in listings if each.claim is None or each.claim.namespace}
    for listing in listings:
        vouches = listing.claim and (listing.is_served or listing.kind.kind not in unsure)
        claims = [listing.claim] if listing.claim and vouches and not listing.kind.names else []
        yield from listing.notes
        yield ObjectsDocument(reader.source, 1, listing.objects, time=listing.time, listed=claims)


def _access_notes(listings: Sequence[_Listing], reader: _Reader) -> Iterator[Note]:
    def names(chosen: Iterable[_Listing]) -> str:
        return listed((listing.kind.resource for listing in chosen), most=12)

    if forbidden := names(each for each in listings if each.error and each.error.status == 403):
        yield Note(f"Forbidden to list {forbidden}, so these are unknown.", reader.source)
    if local := names(each for each in listings if each.refused_elsewhere and not each.error):
        text = f"Forbidden to list {local} outside namespace {reader.namespace}, so the rest are unknown."
        yield Note(text, reader.source)
    for listing in listings:
        if listing.error and listing.error.status != 403:
            state = "incomplete" if listing.objects else "unknown"
            text = f"Listing {listing.kind.resource} failed ({listing.error}), so they are {state}."
            yield Note(text, reader.source)


class _Reader:
    def __init__(self, api: Api, connection: Connection) -> None:
        self.api, self.connection = api, connection
        self.source = f"context {api.context}"
        self.namespace = connection.namespace or api.own_namespace
        #: The served versions of each API group, the preferred one first. None if discovery is forbidden.
        self._groups: dict[str, list[str]] | None = None
        #: By path of an API version: the kind of each resource.
        self._resources: dict[str, dict[str, str]] = {}
        self._news: SimpleQueue[tuple[str, int] | BaseException | None] = SimpleQueue()

    def greet(self) -> object:
        """Prove the address and the credentials, and learn the API groups. Gives the server's version."""
        version = None
        try:
            version = self.api.get_json("/version")
            groups = dig(self.api.get_json("/apis"), "groups")
            if not isinstance(groups, list):
                raise RequestError(200, "it does not answer as a Kubernetes API server does")
            self._groups = {"": ["v1"]} | {group["name"]: _versions(group) for group in groups}
        except RequestError as error:
            where = f"Context {self.api.context} at {self.api.server}"
            if error.status == 401:
                raise InputError(f"{where} did not accept the credentials. Log in again.") from None
            if error.status != 403:
                raise InputError(f"{where} cannot be reached: {error}.") from None
        return version

    def served(self) -> dict[str, list[str]]:
        names = (
            f"{group}/{v}" for group, versions in (self._groups or {}).items() if group for v in versions
        )
        return {name: sorted(set(self._resources.get(f"/apis/{name}", {}).values()) - {""}) for name in names}

    def list_all(self, kinds: Sequence[ApiKind], progress: Progress | None) -> list[_Listing]:
        listings = [_Listing(kind) for kind in kinds]
        waiting = listings[::-1]
        # Daemon threads, so that Ctrl-C need not wait for a silent server.
        for _ in range(PARALLEL_REQUESTS):
            threading.Thread(target=self._work, args=(waiting,), daemon=True).start()
        working = PARALLEL_REQUESTS
        while working:
            try:
                news = self._news.get(timeout=0.2)  # on Windows, only a wait with a timeout sees Ctrl-C
            except Empty:
                continue
            if isinstance(news, BaseException):
                raise news
            if news is None:
                working -= 1
            elif progress:
                progress(*news)
        return listings

    def _work(self, waiting: list[_Listing]) -> None:
        while not self.api.closed.is_set():
            try:
                listing = waiting.pop()
            except IndexError:
                break
            try:
                self._fill(listing)
            except RequestError as error:
                listing.error = error
            except BaseException as error:
                self._news.put(error)
        self._news.put(None)

    def _fill(self, listing: _Listing) -> None:
        kind, root = listing.kind, self._root(listing.kind)
        narrow = kind.namespaced and self.connection.namespace and not matters_elsewhere(kind)
        namespace = self.namespace if narrow else None
        if root is None:
            listing.is_served, listing.claim = False, Listed(kind.group, kind.kind)
            return
        try:
            self._list(listing, root, namespace)
        except RequestError as error:
            if error.status != 403 or namespace or not kind.namespaced:
                raise
            listing.refused_elsewhere, listing.objects = True, []
            self._list(listing, root, self.namespace)

    def _root(self, kind: ApiKind) -> str | None:
        """The path of the version that serves a kind, or None if the cluster has no such kind."""
        if not kind.group:
            return "/api/v1"
        if self._groups is None:
            return f"/apis/{kind.api_version}"
        for version in self._groups.get(kind.group, ()):
            root = f"/apis/{kind.group}/{version}"
            if root not in self._resources:
                served = dig(self.api.get_json(root), "resources", default=())
                self._resources[root] = {each["name"]: each.get("kind", "") for each in served}
            if kind.plural in self._resources[root]:
                return root
        return None

    def _list(self, listing: _Listing, root: str, namespace: str | None) -> None:
        kind = listing.kind
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        for selector in [{"fieldSelector": f"metadata.name={name}"} for name in kind.names] or [{}]:
            self._read_pages(listing, f"{root}{scope}/{kind.plural}", selector)
        listing.claim = Listed(kind.group, kind.kind, namespace)

    def _read_pages(self, listing: _Listing, path: str, selector: dict[str, str]) -> None:
        start, restarts = len(listing.objects), 0

        def ask(token: str | None) -> Coming:
            query = {**selector, "limit": self.connection.page_size, **({"continue": token} if token else {})}
            return self.api.get_soon(path, query)

        asked: Coming | None = ask(None)
        while asked:
            try:
                # Writing a page is the slowest part, so the server starts the next one meanwhile.
                early = _token_in(asked.start.get())
                ahead = {early: ask(early)} if early else {}
                reply = asked.reply.result()
                page = read_page(reply.data)
                asked = (ahead.get(page.token) or ask(page.token)) if page.token else None
                objects, notes = page.objects(self.source)
            except ValueError:
                raise RequestError(200, "the answer is not a list") from None
            except RequestError as error:
                if error.status != 410:
                    raise
                # The revision that was being read has expired. The server may offer a newer one.
                if token := dig(error.body, "metadata", "continue"):
                    text = f"The list of {listing.kind.resource} expired midway: later pages are newer."
                    listing.notes.append(Note(text, self.source))
                else:
                    del listing.objects[start:]
                if (restarts := restarts + 1) > _MOST_RESTARTS:
                    raise
                asked = ask(token)
                continue
            listing.objects += objects
            listing.notes += notes
            listing.time = reply.time
            self._news.put((listing.kind.resource, len(listing.objects)))


def _token_in(start: bytes) -> str | None:
    """The token of the next page, which an API server writes before the items."""
    found = re.match(
        rb'\{"kind":"\w+List","apiVersion":"[^"]+","metadata":\{[^{}]*"continue":"([\w-]+)"', start
    )
    return found[1].decode() if found else None


def _versions(group: object) -> list[str]:
    entries = [dig(group, "preferredVersion"), *dig(group, "versions", default=())]
    return list(dict.fromkeys(entry["version"] for entry in entries if entry))
