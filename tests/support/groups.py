import hushgrad as hg


class Consortium:
    """A receiver, members and keepers. `keepers` counts outsiders, or is "members"."""

    def __init__(self, codec, members=3, keepers=0, quorum=None, folder=None, **options):
        self.codec, self.key = codec, hg.SecretKey.generate()
        self.identities = [hg.SecretKey.generate() for _ in range(members)]
        keeping = (
            self.identities if keepers == "members" else [hg.SecretKey.generate() for _ in range(keepers)]
        )
        self.keeper_identities = keeping
        named = {f"site {index}": each.public_key for index, each in enumerate(self.identities)}
        self.group = hg.Group(named, [each.public_key for each in keeping], quorum)
        self.states = {
            each: folder / each.public_key.fingerprint if folder else hg.Memory()
            for each in self.identities + keeping
        }
        self.senders = [self.sender(index, **options) for index in range(members)]
        self.keepers = [self.keeper(index) for index in range(len(keeping))]

    def sender(self, index, **options):
        identity = self.identities[index]
        own = {"identity": identity, "group": self.group, "state": self.states[identity]}
        return hg.Sender(self.codec, self.key.public_key, **own | options)

    def keeper(self, index):
        identity = self.keeper_identities[index]
        return hg.Keeper(identity, self.group, to=self.key.public_key, state=self.states[identity])

    def open(self, like, **options):
        return hg.Round.open(self.codec, like, group=self.group, **options)

    def collect(self, round_, updates, weights=None):
        """A receiver that holds the members' messages. `updates` is a list, or a dict by member."""
        receiver, public = hg.Receiver(round_, self.key), hg.Round.from_bytes(bytes(round_))
        for index, update in updates.items() if isinstance(updates, dict) else enumerate(updates):
            receiver.add(self.senders[index].send(update, public, weights[index] if weights else 1))
        return receiver

    def unlock(self, receiver):
        for keeper in self.keepers:
            receiver.unlock(keeper.answer(receiver.request()))
        return receiver

    def play(self, round_, updates, weights=None):
        return self.unlock(self.collect(round_, updates, weights))
