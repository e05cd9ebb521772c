"""A coordinator and parties that exchange letters through a store, with no training behind them."""

from concurrent.futures import ThreadPoolExecutor

import hushgrad as hg
from hushgrad.study.store.attending import Attendance
from hushgrad.study.store.letters import Correspondence
from hushgrad.study.store.store import Store
from hushgrad.study.store.store_link import StoreLink
from hushgrad.study.store.waiting import Limits

DIGEST, LAST = "ab" * 32, b"the last request"


class Echo:
    """Answers with its name and the request."""

    def __init__(self, name):
        self.name, self.requests, self.finished = name, [], False

    def answer(self, request):
        self.requests.append(request)
        self.finished = request == LAST
        return self.name.encode() + request


class Post:
    def __init__(self, via, names=("north", "south", "east"), timeout=60, patience=60):
        self.via, self.names, self.limits = via, list(names), Limits(timeout, patience)
        self.key, self.keys = hg.SecretKey.generate(), {name: hg.SecretKey.generate() for name in names}
        self.parties = {name: Echo(name) for name in names}
        self.told = {name: [] for name in (None, *names)}
        self.ends = {
            name: Correspondence(DIGEST, self.key, key.public_key, coordinating=True)
            for name, key in self.keys.items()
        }
        self.link = StoreLink(Store(via), self.ends, self.limits, self.told[None].append)
        self._threads = ThreadPoolExecutor(len(names))

    def end_of(self, name, digest=DIGEST):
        return Correspondence(digest, self.keys[name], self.key.public_key, coordinating=False)

    def start(self, name, via=None, digest=DIGEST):
        end, party = self.end_of(name, digest), self.parties[name]
        attendance = Attendance(Store(via or self.via), end, party, self.told[name].append)
        return self._threads.submit(attendance.attend, self.limits, lambda: None)

    def ask(self, request, needed=None):
        replies = {}
        self.link.exchange(
            request, self.names, len(self.names) if needed is None else needed, replies.__setitem__
        )
        return replies

    def echoes(self, request, names=None):
        return {name: name.encode() + request for name in names or self.names}

    def finish(self, attending):
        self.link.tidy(self.ask(LAST, needed=0))
        for future in attending:
            future.result(60)
