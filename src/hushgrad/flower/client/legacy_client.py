"""The node's edge: a `NumPyClient` or `Client` is asked, and answers, in records of its own."""

from collections.abc import Callable

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import Code

from hushgrad.flower.client.node_config import Refusal

# The client's metrics as it gave them, since a MetricRecord cannot hold text or booleans.
SCALARS = "legacy-metrics"


def call_either_kind(
    call: Callable[[RecordDict], Message], request: RecordDict, arrays_key: str, training: bool, legacy: bool
) -> Message:
    """Ask an app of either kind, and return its reply in the records of the Message API.

    A mod cannot see what kind of app follows it. `legacy` says which is likely.
    """
    verb, model = "fit" if training else "evaluate", request.array_records[arrays_key]
    wanted = f"{verb}ins.parameters"
    if not legacy:
        try:
            return call(request)
        except KeyError as error:
            if error.args != (wanted,):
                raise
    config = ConfigRecord({k: v for record in request.config_records.values() for k, v in record.items()})
    reply = call(RecordDict({**request, wanted: ArrayRecord(dict(model)), f"{verb}ins.config": config}))
    if isinstance(reply, Message) and reply.has_content() and f"{verb}res.status" in reply.content:
        reply.content = _translated(reply.content, f"{verb}res", list(model))
    return reply


def _translated(content: RecordDict, result: str, names: list[str]) -> RecordDict:
    status, scalars = (content.config_records[f"{result}.{part}"] for part in ("status", "metrics"))
    if status["code"] != Code.OK.value:
        raise Refusal(str(status["message"]))
    metrics = MetricRecord(
        {k: v for k, v in scalars.items() if isinstance(v, int | float) and not isinstance(v, bool)}
    )
    for record in content.metric_records.values():
        metrics.update({name.replace("num_examples", "num-examples"): v for name, v in record.items()})
    translated = RecordDict({"metrics": metrics, SCALARS: scalars})
    # Flower writes an empty list as one array with no bytes.
    if trained := [a for a in content.array_records.get(f"{result}.parameters", {}).values() if a.data]:
        if len(trained) != len(names):
            raise Refusal(f"fit returned {len(trained)} arrays for a model of {len(names)}")
        translated["arrays"] = ArrayRecord(dict(zip(names, trained, strict=True)))
    return translated
